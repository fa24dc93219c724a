# shellcheck shell=bash
# Starts with blocks. Each engine verifies its own writes, and then trades writes with plain calls.

round=0
for engine in posixaio libaio 'libaio --direct=1' io_uring \
	'io_uring --direct=1 --fixedbufs --registerfiles' mmap; do
	read -ra tried <<<"--ioengine=$engine"
	own="--verify_pattern=$((++round))%o" other="--verify_pattern=$((++round))%o"
	fio --filename=blocks --size=$((2 * SCALE))m --rw=randwrite --bs=16k --iodepth=8 --stonewall \
		--verify=pattern --verify_fatal=1 --verify_state_save=0 --minimal \
		--name="$engine writes" "${tried[@]}" "$own" --end_fsync=1 \
		--name='psync reads' --ioengine=psync "$own" --verify_only \
		--name='psync writes' --ioengine=psync "$other" --do_verify=0 \
		--name="$engine reads" "${tried[@]}" "$other" --verify_only |
		grep '^3;' | cut -d';' -f3,5,6
	sha256sum blocks
done
