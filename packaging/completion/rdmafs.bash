# Completion for rdmafs, rdmafs-server and rdmafsctl, on top of bash-completion.
# Every option, command and choice is read from the program's --help, so none is listed here.
# shellcheck shell=bash

# Adds those of the words that begin with $cur, each after $lead. Sets no space after "name=".
_rdmafs_offer() {
    local word
    for word; do
        [[ $word != "$cur"* ]] || COMPREPLY+=("$lead$word")
    done
    [[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != *= ]] || compopt -o nospace
}

# Completes a value, given what --help calls it.
_rdmafs_value() {
    local -a words
    case $1 in
    DIR | MOUNTPOINT) _filedir -d ;;
    FILE | PATH | SOCKET) _filedir ;;
    [a-z]*\|*)
        IFS='|' read -ra words <<<"$1"
        _rdmafs_offer "${words[@]}"
        ;;
    NAME\[*)
        mapfile -t words < <(command ls /sys/class/infiniband 2>/dev/null)
        _rdmafs_offer "${words[@]}"
        ;;
    esac
}

# Prints what the help text $2 calls the value of the flag $1, if it has one.
_rdmafs_value_of_flag() {
    local pattern="(^|[[ |])$1[ =]([A-Z][^] ]*|[a-z]+\|[a-z|]+)"
    [[ $1 =~ ^-[-a-z]+$ && $2 =~ $pattern ]] && echo "${BASH_REMATCH[2]}"
}

_rdmafs_flags() {
    local -a flags
    mapfile -t flags < <(grep -oE '(^|[[ |])--?[a-z][-a-z]*' <<<"$1" | sed 's/^[[ |]//')
    _rdmafs_offer "${flags[@]}" --help --version
}

# Completes the last of the options in a list. Readline's own word begins after the last "=".
_rdmafs_mount_option() {
    local last=${cur##*,} typed=${cur##*[=:]}
    local -a names
    if [[ $last == *=* ]]; then
        cur=$typed
        [[ $last =~ ^[a-z_]+= ]] || return
        _rdmafs_value "$(sed -n "s/^  ${last%%=*}=\([^ ]*\).*/\1/p" <<<"$1")"
    else
        lead=${typed%"$last"} cur=$last
        mapfile -t names < <(sed -n 's/^  \([a-z_]\+=\?\).*/\1/p' <<<"$1")
        _rdmafs_offer "${names[@]}"
    fi
}

_rdmafs() {
    local cur prev words cword lead='' help
    _init_completion -n =: || return
    help=$("$1" --help 2>/dev/null)
    if [[ $prev == -o ]]; then
        _rdmafs_mount_option "$help"
    elif [[ $cur == -* ]]; then
        _rdmafs_flags "${help%%$'\n'*}"
    elif [[ ${words[*]:1:cword-1} == *:/* ]]; then
        _filedir -d
    elif [[ $cur != *[,:]* ]]; then
        compopt -o nospace
        _known_hosts_real -- "$cur"
    fi
}

_rdmafs_server() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split lead='' help value
    _init_completion -s || return
    help=$("$1" --help 2>/dev/null | grep '^  -')
    if value=$(_rdmafs_value_of_flag "$prev" "$help"); then
        _rdmafs_value "$value"
    elif [[ $cur == -* ]]; then
        _rdmafs_flags "$help"
    else
        cur=${cur#*=}
        _filedir -d
    fi
}

# Completes an argument of the command $2, whose line in the help text $1 is $3.
_rdmafsctl_argument() {
    local -a kinds
    local first=${3#"  $2 "}
    first=${first%% *}
    if [[ $prev == "$2" && $first == [a-z]*\|* ]]; then
        _rdmafs_value "$first"
    elif [[ $prev == "$2" && $first == KIND ]]; then
        read -ra kinds < <(sed -n "/^  $2 /,/^  [a-z]/{/^   /p}" <<<"$1" | tr -d '\n' |
            sed 's/.*KIND is//; s/([^)]*)//g; s/,/ /g; s/ or / /')
        _rdmafs_offer "${kinds[@]}"
    elif [[ $3 == *PATH* || $3 == *[\ \[]FILE* || $3 == *DEST* || $3 == *DIR* ]]; then
        _filedir
    fi
}

_rdmafsctl() {
    local cur prev words cword lead='' help usage word command='' line='' value
    local -a commands
    _init_completion -n =: || return
    help=$("$1" --help 2>/dev/null)
    usage=${help%%$'\n'*}
    mapfile -t commands < <(sed -n 's/^  \([a-z][-a-z]*\).*/\1/p' <<<"$help")
    for word in "${words[@]:1:cword-1}"; do
        [[ $command || " ${commands[*]} " != *" $word "* ]] || command=$word
    done
    [[ ! $command ]] || line=$(grep -E "^  $command( |$)" <<<"$help")
    if value=$(_rdmafs_value_of_flag "$prev" "$usage $line"); then
        _rdmafs_value "$value"
    elif [[ $cur == -* ]]; then
        _rdmafs_flags "$usage $line"
    elif [[ $command ]]; then
        _rdmafsctl_argument "$help" "$command" "$line"
    else
        _rdmafs_offer "${commands[@]}"
    fi
}

complete -F _rdmafs rdmafs
complete -F _rdmafs_server rdmafs-server
complete -F _rdmafsctl rdmafsctl
