# shellcheck shell=bash
# Completion for tierfs. Commands and options are read from --help, so there is no list to keep up.

_tierfs_subcommands() {
	sed -En '/^(Subc|C)ommands:/,/^$/s/^  ([a-z-]+) .*/\1/p' <<<"$1"
}

_tierfs() {
	local command=("$1") current=$2 previous=$3 help word choices
	help=$("$1" --help 2>/dev/null)
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[ "$word" = -- ] && return
		_tierfs_subcommands "$help" | grep -qxF -- "$word" || continue
		command+=("$word")
		help=$("${command[@]}" --help 2>/dev/null)
	done

	[ "$current" = = ] && current=
	[ "$previous" = = ] && previous=${COMP_WORDS[COMP_CWORD - 2]}
	if [[ $previous =~ ^--[a-z-]+$ && $help =~ $previous=([a-z]+(\|[a-z]+)+) ]]; then
		choices=${BASH_REMATCH[1]//|/ }
	elif [[ $current == -* ]]; then
		choices="--help $(sed -En 's/^  (-., )?(--[a-z0-9-]+).*/\2/p' <<<"$help" | grep -vx -- --help)"
	else
		choices=$(_tierfs_subcommands "$help")
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -o default -F _tierfs tierfs
