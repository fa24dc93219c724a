# shellcheck shell=bash
# Starts with tree/, which it serves on 127.0.0.1. Its log is on the filesystem too.

cat >lighttpd.conf <<-END
	server.modules = ("mod_accesslog", "mod_dirlisting")
	server.bind = "127.0.0.1"
	server.port = env.PORT
	server.systemd-socket-activation = "enable"
	server.document-root = "$PWD/tree"
	server.upload-dirs = ("$HOME")
	server.stat-cache-engine = "disable"
	dir-listing.activate = "enable"
	accesslog.filename = "$PWD/access.log"
	accesslog.format = "%r %s"
END

# It inherits a socket that is already listening, so there is no port to guess and no start to await.
exec {announcement}< <(
	exec /usr/bin/python3 -Ic '
import os, socket
listener = socket.create_server(("127.0.0.1", 0))
os.set_inheritable(os.dup2(listener.fileno(), 3), True)
os.environ.update(PORT=str(listener.getsockname()[1]), LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
print(os.environ["PORT"], flush=True)
os.execvp("lighttpd", ["lighttpd", "-D", "-f", "lighttpd.conf"])'
)
server=$!
trap 'kill $server' EXIT
read -ru "$announcement" port

get() {
	curl -q -sS --noproxy '*' "${@:2}" "http://127.0.0.1:$port/$1"
}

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
