# Webserver: each visit fetches ten small pages, and then adds to a log that all threads share.

set $dir=/var/tmp
set $seconds=10   # paper: 120
set $threads=8    # paper: 50
set $files=1000   # paper: 200000
set $size=16k
set $transfer=1m
set $addition=16k

set $sizes=randvar(type=gamma, gamma=1500, mean=$size, min=1k)
define fileset name=site, path=$dir, entries=$files, dirwidth=20, dirgamma=0, size=$sizes, prealloc=100, readonly
define fileset name=journal, path=$dir, entries=1, dirwidth=20, dirgamma=0, size=1k, prealloc=100

define flowop name=serve {
	flowop openfile      name=page-open, fd=1, filesetname=site
	flowop readwholefile name=page, fd=1, iosize=$transfer
	flowop closefile     name=page-close, fd=1
}

define process name=server, instances=1 {
	thread name=visitor, instances=$threads, memsize=4m {
		flowop serve          name=visit, iters=10
		flowop appendfilerand name=record, fd=2, filesetname=journal, iosize=$addition
	}
}

run $seconds
