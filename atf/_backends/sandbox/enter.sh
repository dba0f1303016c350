#!/bin/sh
# Runs a command on one host of a sandbox: enter DIRECTORY HOSTNAME COMMAND...
# The directory's files mirror those that the host has for itself. Without a name, that is only /dev.
set -e
if [ "$1" != --inside ]; then
    [ -n "$2" ] || exec unshare --mount --propagation slave "$0" --inside "$@"
    exec nsenter --net="$1/net" unshare --uts --mount --propagation slave "$0" --inside "$@"
fi
directory=$2 name=$3
shift 3
mount -n --rbind "$directory/dev" /dev
if [ -n "$name" ]; then
    hostname -- "$name"
    while read -r path; do mount -n --bind "$directory$path" "$path"; done <"$directory/private"
fi
exec "$@"
