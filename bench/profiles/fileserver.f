# Fileserver: users of a file share store, extend, fetch, remove and inspect files of many sizes.
# Each round takes a free name and frees another. Filebench passes over the removal of an open
# file, and stops when no name is free, so three names in four start out free.

set $dir=/var/tmp
set $seconds=10   # paper: 120
set $threads=8    # paper: 50
set $files=1000
# bench/run sets this to 4 * $files.
set $names=4000
set $size=128k    # paper: 5m
set $transfer=1m
set $addition=16k

set $sizes=randvar(type=gamma, gamma=1500, mean=$size, min=1k)
define fileset name=share, path=$dir, entries=$names, dirwidth=80, dirgamma=0, size=$sizes, prealloc=25

define process name=server, instances=1 {
	thread name=user, instances=$threads, memsize=4m {
		flowop createfile     name=store-open, fd=1, filesetname=share
		flowop writewholefile name=store, fd=1, iosize=$transfer
		flowop closefile      name=store-close, fd=1

		flowop openfile       name=extend-open, fd=1, filesetname=share
		flowop appendfilerand name=extend, fd=1, iosize=$addition
		flowop closefile      name=extend-close, fd=1

		flowop openfile       name=fetch-open, fd=1, filesetname=share
		flowop readwholefile  name=fetch, fd=1, iosize=$transfer
		flowop closefile      name=fetch-close, fd=1

		flowop deletefile     name=remove, filesetname=share
		flowop statfile       name=inspect, filesetname=share
	}
}

run $seconds
