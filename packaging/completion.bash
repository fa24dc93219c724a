# shellcheck shell=bash
# Completion for danaus. It reads the command's own help, and so knows every command and option.

_danaus_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$word")
}

# The first column of a list, without its heading.
_danaus_names() {
	"$danaus" "$@" 2>/dev/null | awk 'NR > 1 { print $1 }'
}

# _danaus_value FORM: as the help spells a value or an operand.
_danaus_value() {
	case $1 in
	POOL) _danaus_offer "$(_danaus_names pool list)" ;;
	IMAGE*) _danaus_offer "$(_danaus_names image list "${operands[0]-}")" ;;
	container) _danaus_offer "$(_danaus_names ps "${operands[0]-}")" ;;
	MODE) _danaus_offer "shared exclusive immutable" ;;
	POLICY) _danaus_offer "drr strict fifo" ;;
	'private|host') _danaus_offer "private host" ;;
	FILE | MOUNTPOINT | SOURCE | PROGRAM | COMMAND*) compopt -o default 2>/dev/null ;;
	esac
}

_danaus() {
	local danaus=$1 word=${COMP_WORDS[COMP_CWORD]} command=() operands=() forms help form='' i
	local commands
	commands=$("$danaus" --help | sed -n 's/^  \([a-z]\+\( [a-z]\+\)\?\)  .*/\1/p')
	COMPREPLY=()

	for ((i = 1; i < COMP_CWORD && i < 3; i++)); do
		command+=("${COMP_WORDS[i]}")
		! grep -qxF -- "${command[*]}" <<<"$commands" || break
	done
	if ! grep -qxF -- "${command[*]}" <<<"$commands"; then
		_danaus_offer "$(awk -v group="${command[*]}" \
			'group == "" { print $1 } group == $1 { print $2 }' <<<"$commands" | sort -u)"
		return
	fi

	help=$("$danaus" "${command[@]}" --help)
	for ((i = ${#command[@]} + 1; i < COMP_CWORD; i++)); do
		case ${COMP_WORDS[i]} in
		--) _danaus_value COMMAND && return ;;
		-*) form=$(awk -v option="${COMP_WORDS[i]}" '
			{ named = $1 == option || $1 == option "," || $2 == option; value = $1 ~ /,$/ ? $3 : $2 }
			named && value ~ /^[A-Z]|\|/ { print option == "--container" ? "container" : value }' \
			<<<"$help") ;;
		=) ;;
		*) [ -n "$form" ] && form= || operands+=("${COMP_WORDS[i]}") ;;
		esac
	done

	[ "$word" != = ] || word=
	if [ -z "$form" ] && [[ $word == -* ]]; then
		_danaus_offer "$(sed -n 's/^  \(--[a-z-]*\).*/\1/p' <<<"$help")"
		return
	fi
	read -ra forms < <(sed -n '1 { s/.*OPTION\.\.\.\]//; s/[][]//g; s/ -- / /; p }' <<<"$help")
	case ${form:-${command[*]} ${#operands[@]}} in
	"logs 1" | "stop "[1-9]* | "start "[1-9]* | "rm "[1-9]*) form=container ;;
	"image remove 1") form=IMAGE ;;
	esac
	_danaus_value "${form:-${forms[${#operands[@]}]-}}"
	return 0
}

complete -F _danaus danaus
