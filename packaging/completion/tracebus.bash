# shellcheck shell=bash
# Completes tracebus and writerd. Commands, options and choices come from their own --help.

# _tracebus_offer WORD COMPGEN-OPTION...
_tracebus_offer() {
    mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

_tracebus_buses() {
    local path
    for path in /dev/shm/tracebus.*.control; do
        path=${path#*.}
        # compgen expands its words, and anyone can name a file there.
        [[ $path =~ ^([[:alnum:]._-]+)\.control$ ]] && echo "${BASH_REMATCH[1]}"
    done
}

# _tracebus_value WORD OPTION WHAT-HELP-CALLS-ITS-VALUE
_tracebus_value() {
    case $2:$3 in
    --bus:*) _tracebus_offer "$1" -W "$(_tracebus_buses)" ;;
    *'|'*) _tracebus_offer "$1" -W "${3//|/ }" ;;
    *:DIR) compopt -o dirnames ;;
    *:OUT | *:FILE | *:PATH) compopt -o default ;;
    *:PID) _tracebus_offer "$1" -W "$(cd /proc && echo [0-9]*)" ;;
    *:GROUP) _tracebus_offer "$1" -g ;;
    *:COMMAND) _tracebus_offer "$1" -c ;;
    esac
}

# _tracebus_operand WORD USAGE INDEX-OF-THE-FIRST-OPERAND
_tracebus_operand() {
    if [[ $2 == *@(PATH|PROGRAM)* ]]; then
        compopt -o default
    elif [[ $2 != *COMMAND* ]]; then
        return
    elif declare -F _command_offset >/dev/null; then
        _command_offset "$3"
    elif (($3 == COMP_CWORD)) && [[ $1 != */* ]]; then
        _tracebus_offer "$1" -c
    else
        compopt -o default
    fi
}

# _tracebus_arguments WORD INDEX-OF-THE-FIRST-ARGUMENT HELP
_tracebus_arguments() {
    local word=$1 usage=${3%%$'\n'*} line names=() option='' i
    local -A values
    while IFS= read -r line; do
        [[ $line =~ ^\ \ ((-.),\ )?(--[a-z-]+)\ ?([^ ]*) ]] || continue
        names+=("${BASH_REMATCH[3]}")
        values[${BASH_REMATCH[3]}]=${BASH_REMATCH[4]}
        values[${BASH_REMATCH[2]:-none}]=${BASH_REMATCH[4]}
    done <<<"$3"

    # bash splits words at = and :, so a value may be several of them.
    for ((i = $2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == [=:] ]]; then
            option=${option:-part}
        elif [[ $option ]]; then
            option=
        elif [[ ${COMP_WORDS[i]} == -- ]]; then
            _tracebus_operand "$word" "$usage" $((i + 1))
            return
        elif [[ ${COMP_WORDS[i]} == -* ]]; then
            option=${values[${COMP_WORDS[i]}]:+${COMP_WORDS[i]}}
        elif [[ $usage == *COMMAND* ]]; then
            _tracebus_operand "$word" "$usage" "$i"
            return
        fi
    done
    if [[ $option ]]; then
        _tracebus_value "$word" "$option" "${values[$option]-}"
    elif [[ $word == -* || $usage != *@(PATH|PROGRAM|COMMAND|GLOBS)* ]]; then
        _tracebus_offer "$word" -W "${names[*]}"
    else
        _tracebus_operand "$word" "$usage" "$COMP_CWORD"
    fi
}

_tracebus() {
    local program=${1/#\~\//$HOME/} commands
    if [[ ${program##*/} == writerd ]]; then
        _tracebus_arguments "$2" 1 "$("$program" --help 2>/dev/null)"
    elif ((COMP_CWORD == 1)) || [[ $COMP_CWORD == 2 && $3 == help ]]; then
        commands=$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z]*\)   *[a-z].*/\1/p')
        ((COMP_CWORD == 1)) && commands+=' help --help --version'
        _tracebus_offer "$2" -W "$commands"
    else
        _tracebus_arguments "$2" 2 "$("$program" help "${COMP_WORDS[1]}" 2>/dev/null)"
    fi
}

complete -F _tracebus tracebus writerd
