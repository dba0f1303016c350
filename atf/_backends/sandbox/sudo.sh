#!/bin/bash
# sudo for the sandbox, where the host's own cannot gain privilege. Anyone may run anything.

user=root group= directory= keep_all= shell=() background=
kept=(TERM LANG LC_ALL TZ PATH SLURM_CONF SLURM_TESTSUITE_CONF)

fail() {
    echo "sudo: $1" >&2
    exit 1
}

options=$(getopt -n sudo -o '+bD:EHg:iKklnp:Ssu:Vv' \
    -l 'background,chdir:,preserve-env::,set-home,group:,login,list,non-interactive' \
    -l 'prompt:,stdin,shell,user:,version,validate,reset-timestamp,remove-timestamp' \
    -- "$@") || exit 1
eval set -- "$options"
while [ "$1" != -- ]; do
    case $1 in
        -u | --user) user=${2#\#} && shift ;;
        -g | --group) group=${2#\#} && shift ;;
        -D | --chdir) directory=$2 && shift ;;
        -p | --prompt) shift ;;
        -E) keep_all=1 ;;
        --preserve-env)
            if [ -n "$2" ]; then IFS=, read -ra more <<<"$2"; else keep_all=1; fi
            kept+=("${more[@]}") && shift ;;
        -i | --login) shell=(bash -l) ;;
        -s | --shell) shell=(bash) ;;
        -b | --background) background=1 ;;
        -l | --list) echo "    (ALL : ALL) NOPASSWD: ALL" && exit ;;
        -V | --version) echo "Sudo stand-in of slurm-atf" && exit ;;
        -v | --validate | -k | --reset-timestamp | -K | --remove-timestamp) may_be_bare=1 ;;
    esac
    shift
done
shift

while IFS=: read -r name _ uid gid _ home _ || fail "unknown user $user"; do
    [[ $user != "$name" && $user != "$uid" ]] || break
done </etc/passwd

variables=()
[ -z "$keep_all" ] || mapfile -t kept < <(compgen -e)
for variable in "${kept[@]}"; do
    [ -z "${!variable+set}" ] || variables+=("$variable=${!variable}")
done
variables+=("HOME=$home" "USER=$name" "LOGNAME=$name" SHELL=/bin/bash)
variables+=("SUDO_USER=${USER:-$UID}" "SUDO_UID=$UID" "SUDO_GID=${GROUPS[0]}")
while [[ $1 =~ ^[A-Za-z_][A-Za-z0-9_]*= ]]; do
    variables+=("$1") && shift
done

if [ ${#shell[@]} -gt 0 ]; then
    [ "${shell[1]}" != -l ] || directory=${directory:-$home}
    [ $# -eq 0 ] || set -- -c '"$@"' bash "$@"
    set -- "${shell[@]}" "$@"
elif [ $# -eq 0 ]; then
    [ -n "$may_be_bare" ] && exit
    fail "no command was given"
fi

# It may be a slurmd, which needs the sandbox's cgroups if there are any.
enter=/run/atf/cgroup-enter
[ "$uid" = 0 ] && [ -x $enter ] || enter=

exec ${background:+setsid -f} /run/atf/setpriv --reuid "$uid" --regid "${group:-$gid}" \
    --init-groups $enter env -i ${directory:+-C "$directory"} -- "${variables[@]}" "$@"
