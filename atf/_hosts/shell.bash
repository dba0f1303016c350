# The far side of shell.py: runs commands one at a time. Needs bash 4.4, coreutils and /proc.
#
# Requests are lines on stdin. LEFT is the seconds until the command's deadline, or empty.
#
#   between commands   hello                 answered with "hello" on both streams
#                      run SIZE SIZE LEFT    followed by that much bash text, which leaves the
#                                            command in "$@", and base64 input; "exit STATUS"
#                                            on both streams follows the command's output
#   after run          ping 0 LEFT           answered with "pong" on stderr
#                      signal NUMBER LEFT
#                      release               the output has arrived
#   at any time        noted 0 LEFT          does nothing
#
# An answer is the secret mark, its text and a newline, written in one piece among the output.
# Every name here starts with atf_, lest it change a variable that the login exported.
#
# Descriptors: 7, 8 and 9 are the channel. Commands write to the pipes 3 and 4, which are new for
# each, so that a daemon left behind can never write into a later command's output.

atf_serve() {
    atf_mark=$1 atf_setsid=$(type -P setsid)
    exec 7<&0 8>&1 9>&2 </dev/null >/dev/null 2>&1
    trap : PIPE
    atf_tidy_environment "$2"
    atf_open_pipes
    while read -r -u 7 atf_verb atf_size atf_input_size atf_left; do
        case $atf_verb in
            hello) atf_answer hello ;;
            noted) ;;
            run) atf_run || break ;;
            *) break ;;
        esac
    done
    exit
}

atf_tidy_environment() {
    # $1 matches what changes the doings of Slurm's commands. The exceptions lead to the cluster.
    for atf_name in $(compgen -v); do
        [[ $atf_name =~ $1 ]] || continue
        case $atf_name in
            SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | SLURM_SACK_SOCKET) ;;
            *) unset "$atf_name" ;;
        esac
    done
    unset BASH_ENV TMOUT # One may print before each command, and the other limits `read`.
    atf_name=$(id -un) && export USER=$atf_name LOGNAME=$atf_name
    [ -x "$PWD" ] || cd /
}

atf_open_pipes() {
    exec 3> >(exec cat >&8 7<&- 8>&- 9>&-)
    atf_stdout_relay=$!
    exec 4> >(exec cat >&9 3>&- 7<&- 8>&- 9>&-)
    atf_stderr_relay=$!
}

# atf_retire DESCRIPTOR RELAY: from now on, discard what is written to the pipe.
atf_retire() {
    exec 5<"/dev/fd/$1"
    eval "exec $1>&-"
    kill -KILL "$2"
    wait "$2"
    read -r -t 0.01 -N 1 -u 5 atf_name
    if [ $? != 1 ]; then # Not at its end: a daemon holds it, and would die of SIGPIPE.
        (cd / && exec cat <&5 4>&- 5<&- 7<&- 8>&- 9>&-) &
    fi
    exec 5<&-
}

atf_answer() {
    printf '%s%s\n' "$atf_mark" "$1" >&3
    printf '%s%s\n' "$atf_mark" "$1" >&4
}

atf_run() {
    # Nothing starts until all of it is here, so a lost link cannot truncate a command's input.
    read -r -N "$atf_size" -u 7 atf_script || return
    atf_input=
    [ "$atf_input_size" = 0 ] || read -r -N "$atf_input_size" -u 7 atf_input || return

    [ -n "$atf_setsid" ] || set -m # Failing a session of its own, it gets a process group.
    (
        trap - INT QUIT # bash ignores these in the background.
        exec 7<&- 8>&- 9>&-
        [ "$atf_input_size" = 0 ] || exec < <(exec 3>&- 4>&-; printf %s "$atf_input" | base64 -d)
        exec >&3 2>&4 3>&- 4>&-
        eval "$atf_script"
        exec -- ${atf_setsid:+"$atf_setsid" --} "$@"
    ) &
    atf_command=$!
    set +m
    atf_input=

    atf_listen &
    atf_listener=$!
    wait "$atf_command"
    atf_answer "exit $?"
    wait "$atf_listener"
    atf_retire 3 "$atf_stdout_relay"
    atf_retire 4 "$atf_stderr_relay"
    atf_open_pipes
}

atf_listen() {
    while :; do
        read -r ${atf_left:+-t "$atf_left"} -u 7 atf_verb atf_number atf_left
        case $?:$atf_verb in
            0:release) return ;;
            0:noted) ;;
            # In the background, since a full pipe must not keep us from the deadline.
            0:ping) printf '%spong\n' "$atf_mark" >&4 & ;;
            0:signal) atf_signal "$atf_number" ;;
            1:*) atf_signal 9; return ;; # The client has gone.
            *) atf_signal 9; atf_left= ;; # The deadline.
        esac
    done
}

atf_signal() {
    # Once the command has been reaped, its number may be anyone's.
    if ! atf_examine "$atf_command" || [ "$atf_parent" != $$ ]; then return; fi
    atf_tree=" $atf_command "
    if [ "$1" = 9 ]; then
        # Stopped processes neither fork nor orphan their children while we look for more.
        atf_kill STOP "$atf_command"
        while atf_grow_tree; do atf_kill STOP $atf_found; done
    else
        while atf_grow_tree; do :; done
    fi
    atf_kill "$1" $atf_tree
}

# Adds the command's session or group and the tree's children. Fails if none of them is new.
atf_grow_tree() {
    atf_found=
    for atf_name in /proc/[0-9]*; do
        atf_name=${atf_name#/proc/}
        [[ $atf_tree != *" $atf_name "* ]] && atf_examine "$atf_name" || continue
        if [[ $atf_leaders == *" $atf_command "* || $atf_tree == *" $atf_parent "* ]]; then
            atf_tree+="$atf_name "
            atf_found+="$atf_name "
        fi
    done
    [ -n "$atf_found" ]
}

atf_examine() {
    atf_stat=
    read -r -d '' atf_stat <"/proc/$1/stat"
    set -- ${atf_stat##*) }
    atf_parent=$2 atf_leaders=" $3 $4 "
    [ -n "$atf_parent" ]
}

# atf_kill SIGNAL PID...: what the command started through sudo is reached through sudo.
atf_kill() {
    atf_refused=
    for atf_name in "${@:2}"; do
        kill "-$1" "$atf_name" || [ ! -d "/proc/$atf_name" ] || atf_refused+=" $atf_name"
    done
    [ -z "$atf_refused" ] || sudo -n bash -c "kill -$1$atf_refused"
}
