#!/bin/bash
# A HealthCheckProgram that keeps each device at the name that gres.conf gives it.
#
#   check_devices.sh --record DEVICE...   on a healthy node, notes which device has each name
#   check_devices.sh                      puts the names right, or drains the node
#
# slurmd gives it SLURMD_NODENAME and no PATH, and ignores its exit status.
set -eu
shopt -s nullglob

inventory=${0%/*}/inventory
ours="Missing devices:"

# What tells one device from another: its numbers, or for a link, what that stands for.
identify() {
    [ -c "$1" ] || return 0
    readlink -- "$1" || stat --format=%t:%T -- "$1"
}

if [ "${1-}" = --record ]; then
    for name in "${@:2}"; do echo "$name $(identify "$name")"; done > "$inventory"
    exit
fi

declare -A wanted known
while read -r name identity; do
    wanted[$name]=$identity known[$identity]=1
done < "$inventory"

# Prints the present name of the device that belongs at $1, or else of a newcomer to replace it.
find_device() {
    local path identity newcomer=
    for path in "$1" "${1%"${1##*[!0-9]}"}"[0-9]*; do
        identity=$(identify "$path")
        if [ "$identity" = "${wanted[$1]}" ]; then echo "$path"; return; fi
        [ -n "$identity" ] && [ -z "${known[$identity]-}" ] || continue
        # One that has already taken another name of ours stays there.
        if [ "$path" = "$1" ] || [ -z "${wanted[$path]-}" ]; then newcomer=${newcomer:-$path}; fi
    done
    echo "$newcomer"
}

missing=()
while read -r name _; do
    found=$(find_device "$name")
    if [ -z "$found" ]; then
        missing+=("$name")
    elif [ "$found" != "$name" ]; then
        # Whatever is in the way takes the name that becomes free, until its own turn comes.
        [ ! -e "$name" ] || mv -T -- "$name" "$name.aside"
        mv -T -- "$found" "$name"
        [ ! -e "$name.aside" ] || mv -T -- "$name.aside" "$found"
        echo "Renamed $found to $name."
    fi
done < "$inventory"

# A node that is out of service for another reason is neither taken over nor put back.
node=$(scontrol --oneliner show node "$SLURMD_NODENAME")
if ! [[ $node =~ \ State=[^\ ]*(DRAIN|DOWN|FAIL) ]]; then
    [ ${#missing[@]} = 0 ] ||
        scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="$ours ${missing[*]}"
elif [ ${#missing[@]} = 0 ] && [[ $node == *" Reason=$ours"* ]]; then
    scontrol update NodeName="$SLURMD_NODENAME" State=RESUME
fi
