# shellcheck shell=bash
# The Debian 12 packages that Danaus needs. Source this file, then name the groups:
#
#   packages_install build ceph test programs lint
#
# It installs only what is missing, asks nothing, and starts no daemon, now or at the next boot.

packages_of() {
	case $1 in
	build)
		echo gcc libc6-dev make cmake ninja-build pkgconf fuse3 libfuse3-dev liburing-dev \
			libnuma-dev libjansson-dev libxxhash-dev libarchive-dev libcephfs-dev \
			libseccomp-dev libzydis-dev uthash-dev libcmocka-dev nettle-dev zlib1g-dev \
			lowdown
		;;
	ceph) echo ceph-mon ceph-osd ceph-mds ceph-common ceph-fuse python3-cephfs ;;
	containers) echo busybox-static runc ;;
	evaluation) echo fuse-overlayfs gnuplot-nox lighttpd rocksdb-tools runc unionfs-fuse ;;
	isolation) echo stress-ng sysbench ;;
	package) echo dpkg-dev file ;;
	operating) echo bash-completion dpkg-dev file man-db prometheus systemd ;;
	startup) echo fuse-overlayfs mmdebstrap runc ;;
	test)
		echo acl attr e2fsprogs fio jq musl-tools procps python3 python3-pytest \
			python3-pytest-xdist spin sqlite3 strace umoci
		;;
	programs)
		echo busybox-static curl git lighttpd postgresql-15 postgresql-common python3-venv \
			rocksdb-tools rsync
		echo crun mmdebstrap podman runc skopeo zstd
		# These often come from elsewhere, and any recent version will do.
		command -v go >/dev/null || echo golang-go
		command -v javac >/dev/null || echo default-jdk-headless
		command -v node >/dev/null || echo nodejs
		command -v rustc >/dev/null || echo rustc
		;;
	fuzz) echo attr clang libclang-rt-14-dev ;;
	lint) echo clang-format clang-tidy jq mypy python3-pytest python3-venv shellcheck ;;
	*)
		echo "there is no package group '$1'; scripts/lib/packages.sh lists them" >&2
		return 2
		;;
	esac
}

# Prints the packages of these groups that are not installed, one a line.
packages_missing() {
	local group names name
	for group; do
		names=$(packages_of "$group") || return
		for name in $names; do
			dpkg-query -W -f '${db:Status-Status}\n' "$name" 2>/dev/null |
				grep -x installed >/dev/null || echo "$name"
		done
	done
}

packages_as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif [ -t 0 ]; then
		sudo "$@"
	else
		sudo -n "$@"
	fi
}

packages_apt() {
	packages_as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
		apt-get -qq -y -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
		-o Dpkg::Options::=--force-confold --no-install-recommends "$@" >&2
}

# The package lists are refreshed only if they are absent, or too old to download from.
packages_fetch() {
	packages_apt install --download-only "$@" 2>/dev/null && return
	packages_apt update && packages_apt install --download-only "$@"
}

# Debian starts a package's daemons unless policy-rc.d forbids it. The host's own policy stands.
packages_unpack() (
	policy=/usr/sbin/policy-rc.d
	if [ ! -e $policy ]; then
		trap 'packages_as_root rm -f $policy' EXIT
		trap 'exit 1' HUP INT TERM
		printf '#!/bin/sh\nexit 101\n' | packages_as_root tee $policy >/dev/null &&
			packages_as_root chmod 755 $policy || exit
	fi
	packages_apt install "$@"
)

# Of the packages just installed, these would otherwise start serving at the next boot.
packages_disable() {
	local name
	for name; do
		case $name in
		lighttpd | postgresql-common | prometheus)
			packages_as_root /usr/sbin/update-rc.d "${name%-common}" disable >&2 || return
			;;
		esac
	done
}

packages_install() {
	local listed missing
	if ! command -v dpkg-query >/dev/null; then
		echo "this is not Debian, so nothing is installed; scripts/lib/packages.sh lists the needs" >&2
		return 0
	fi
	listed=$(packages_missing "$@") || return
	[ -n "$listed" ] || return 0
	mapfile -t missing <<<"$listed"
	if ! packages_as_root true 2>/dev/null; then
		echo "packages are missing; as root, run: apt-get install ${missing[*]}" >&2
		return 1
	fi
	echo "installing ${missing[*]}" >&2
	packages_fetch "${missing[@]}" && packages_unpack "${missing[@]}" &&
		packages_disable "${missing[@]}" && return
	echo "cannot install ${missing[*]}; see apt's message above" >&2
	return 1
}
