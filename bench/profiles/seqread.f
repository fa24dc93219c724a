# Seqread: every thread reads one file from start to end, again and again, at an offset of its own.

set $dir=/var/tmp
set $seconds=10   # paper: 120
set $threads=2    # paper: 16
set $files=1
set $size=128m    # paper: 1g
set $transfer=1m

define fileset name=stream, path=$dir, entries=$files, dirwidth=20, dirgamma=0, size=$size, prealloc=100, readonly

define process name=player, instances=1 {
	thread name=reader, instances=$threads, memsize=4m {
		flowop read name=next, fd=1, filesetname=stream, iosize=$transfer
	}
}

run $seconds
