# Seqwrite: every thread writes one file from start to end, makes it durable, and starts over.
# With one thread, no cache can absorb a byte that is counted.

set $dir=/var/tmp
set $seconds=10   # paper: 120
set $threads=1    # paper: 16
set $files=1
set $size=32m     # paper: 1g
set $transfer=1m
# bench/run sets this to $size / $transfer.
set $transfers=32

define fileset name=stream, path=$dir, entries=$files, dirwidth=20, dirgamma=0, size=$size, prealloc=100

define process name=recorder, instances=1 {
	thread name=writer, instances=$threads, memsize=4m {
		flowop openfile  name=pass-open, fd=1, filesetname=stream
		flowop write     name=next, fd=1, iosize=$transfer, iters=$transfers
		flowop fsync     name=pass-sync, fd=1
		flowop closefile name=pass-close, fd=1
	}
}

run $seconds
