# shellcheck shell=bash
# Building, for the scripts that run from a fresh clone. Set source_dir, then source this file.
# Scripts that share a build directory take turns in it.

# build_configure DIR [CMAKE OPTION...]; quiet unless it fails.
build_configure() {
	local dir=$1 generator=() output
	shift
	# A directory that was configured by hand keeps its generator.
	[ -e "$dir/CMakeCache.txt" ] || generator=(-G Ninja)
	mkdir -p "$dir" || return
	output=$(flock "$dir" cmake -S "${source_dir:?}" -B "$dir" "${generator[@]}" "$@" 2>&1) && return
	echo "$output" >&2
	return 1
}

# build_targets DIR [TARGET...]; likewise.
build_targets() {
	local dir=$1 output
	shift
	output=$(flock "$dir" cmake --build "$dir" --parallel "$(nproc)" --target "${@:-all}" 2>&1) &&
		return
	grep -v '^\[' <<<"$output" >&2
	return 1
}
