# Completion of postern for bash, with bash-completion. The program itself says what may follow.
# shellcheck shell=bash

# Bash splits words at = : and @ as well. This says where the word number $1 starts among its own.
_postern_offset() {
    local wanted joined='' at=0
    printf -v wanted %s "${words[@]:0:$1}"
    while ((${#joined} < ${#wanted} && at < COMP_CWORD)); do
        joined+=${COMP_WORDS[at++]}
    done
    echo "$at"
}

_postern() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword answer
    _init_completion -n '=:@' || return

    mapfile -t answer < <("${1/#\~\//$HOME/}" --complete "${words[@]:1:cword-1}" "$cur" 2>/dev/null)
    [[ $cur == --*=* ]] && cur=${cur#*=}
    case ${answer[0]-} in
    words)
        answer=("${answer[@]:1}")
        COMPREPLY=("${answer[@]%%$'\t'*}")
        ;;
    files) _filedir ;;
    directories) _filedir -d ;;
    command*) _command_offset "$(_postern_offset $((${answer[0]#* } + 1)))" ;;
    esac
}

complete -F _postern postern
