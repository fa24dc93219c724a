# shellcheck shell=bash
# Small buffers, so that a small database is flushed and compacted many times.

bench() {
	db_bench --db=db --num=$((10000 * SCALE)) --seed=1 --value_size=400 --cache_size=65536 \
		--write_buffer_size=262144 --target_file_size_base=262144 \
		--max_bytes_for_level_base=1048576 --verify_checksum "$@" | grep -o '(.* found)'
}

bench --benchmarks=fillrandom,overwrite,readrandom
bench --use_existing_db --benchmarks=deleterandom,compact,readrandom,readseq --deletes=1000
bench --use_existing_db --benchmarks=readrandom --reads=1000 --mmap_read
bench --use_existing_db --benchmarks=readrandom --reads=1000 --use_direct_reads
ldb --db=db checkconsistency
ldb --db=db scan --hex | sha256sum
