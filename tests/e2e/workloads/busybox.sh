# shellcheck shell=bash
# Starts with tree/. A static program cannot be preloaded; it shares files with those that are.

cp /bin/busybox .
if ldd busybox; then exit 1; fi
./busybox tar -czf tree.tgz tree
mkdir out
./busybox tar -C out -xzf tree.tgz
diff -r --no-dereference tree out/tree

{
	echo preloaded
	./busybox echo static
	echo preloaded again
} >turns
{
	read -r first
	./busybox dd bs=1 count=7 status=none
	echo "$first"
	cat
} <turns

for n in $(seq 100); do echo "preloaded $n"; done >>log &
# shellcheck disable=SC2016 # for the other shell
./busybox sh -c 'for n in $(seq 100); do echo "static $n"; done' >>log
wait $!
./busybox sort log

./busybox sed -i s/line/LINE/ tree/text
./busybox mv tree/d0 tree/moved
rm -r tree/d1
./busybox find tree -type f | sort | ./busybox xargs ./busybox sha256sum
