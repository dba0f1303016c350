# The far side of lock.py. Arguments: a spare directory, a verb, a slot, a holder, and what the
# verb needs.
#
# A slot is two files: SLOT.holder says who has it, and was last touched when they last showed a
# sign of life; SLOT.journal says what they have yet to undo. Each call has the folder to itself.

set -eu
umask 077
shopt -s nullglob
folder=/var/tmp/slurm-atf-$EUID
[ -w /var/tmp ] || [ -d "$folder" ] || folder=$1/slurm-atf-$EUID
shift
verb=$1 slot=$2 holder=$3
NOT_OURS=75

enter() {
    while :; do
        if [ ! -d "$folder" ]; then
            [ "$verb" != list ] || exit 0
            [ "$verb" = take ] || exit $NOT_OURS
            mkdir -- "$folder" || [ -d "$folder" ]
        fi
        { exec 9<"$folder"; } 2>/dev/null || [ ! -d "$folder" ] || refuse
        [ -d /dev/fd/9 ] || continue
        # Anyone can create the folder, and a journal tells root what to write.
        [ ! -L "$folder" ] && [ -O /dev/fd/9 ] || refuse
        flock -w 60 9
        [ /dev/fd/9 -ef "$folder" ] && break # Or else it was removed while we waited.
    done
    cd -- "$folder"
}

refuse() {
    echo "$folder belongs to someone else. Remove it" >&2
    exit 1
}

stamp() { [ ! -e "$1.holder" ] || stat -c '%i %y' -- "$1.holder"; }

store() {
    dd of=draft conv=fsync status=none
    [ "$(stat -c %s draft)" = "$2" ] # A sender that was killed leaves its input short.
    mv -fT draft "$1"
    sync .
}

enter
case $verb in
    list) # The folder, and then each slot's name, stamp, seconds of silence and holder.
        printf '%s\0' "$folder"
        for file in "$slot"*.holder "$slot"*.journal; do
            name=${file%.*} silence=0
            [ ! -e "$name.holder" ] || silence=$(($(date +%s) - $(stat -c %Y -- "$name.holder")))
            printf '%s\0' "$name" "$(stamp "$name")" $silence "$(cat -- "$name.holder" 2>/dev/null)"
        done
        exit
        ;;
    read)
        [ ! -e "$slot.journal" ] || cat -- "$slot.journal"
        exit
        ;;
    take) # Only if the slot is still as it was listed.
        [ "$(stamp "$slot")" = "$4" ] || exit $NOT_OURS
        printf %s "$holder" >draft
        mv -fT draft "$slot.holder"
        exit
        ;;
esac

[ -e "$slot.holder" ] && [ "$(<"$slot.holder")" = "$holder" ] || exit $NOT_OURS
touch -- "$slot.holder"
case $verb in
    renew) ;;
    append) # Only at the expected size, so that a request from a dead link cannot land later.
        [ "$(stat -c %s -- "$slot.journal")" = "$4" ]
        dd of="$slot.journal" oflag=append conv=notrunc,fsync status=none
        ;;
    replace) if [ "$4" = 0 ]; then rm -f -- "$slot.journal"; else store "$slot.journal" "$4"; fi ;;
    keep)
        mkdir -p kept
        store "kept/$5" "$4"
        printf %s "$folder/kept/$5"
        ;;
    release)
        rm -f -- "$slot.holder" draft
        rmdir --ignore-fail-on-non-empty -- "$folder"
        ;;
esac
