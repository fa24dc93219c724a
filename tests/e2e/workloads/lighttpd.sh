# shellcheck shell=bash
# Starts with tree/, which it serves on 127.0.0.1. Its log is on the filesystem too.

port=$(/usr/bin/python3 -Ic 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
cat >lighttpd.conf <<-END
	server.modules = ("mod_accesslog", "mod_dirlisting")
	server.bind = "127.0.0.1"
	server.port = $port
	server.document-root = "$PWD/tree"
	server.upload-dirs = ("$HOME")
	server.stat-cache-engine = "disable"
	dir-listing.activate = "enable"
	accesslog.filename = "$PWD/access.log"
	accesslog.format = "%r %s"
END
lighttpd -D -f lighttpd.conf &
server=$!
trap 'kill $server' EXIT

get() {
	curl -q -sS --noproxy '*' "${@:2}" "http://127.0.0.1:$port/$1"
}

until get empty/ >/dev/null 2>&1; do
	kill -0 $server
	sleep 0.05
done
get large | sha256sum
get large --range 65530-700000 | sha256sum
get 'd[0-2]/f[0-8]' --parallel | wc -c
get link | sha256sum
get d0/ | grep -o 'href="[^"]*"' | sort
get absent -o /dev/null -w '%{http_code}\n'
echo appended >>tree/text
get text | tail -n 2
echo replaced >draft
mv draft tree/large
get large

trap - EXIT
kill -INT $server
wait $server
sort access.log
