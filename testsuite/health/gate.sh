#!/bin/bash
# The HealthCheckProgram during the tests. Slurm calls it as usual, but it passes a call on to
# check_devices.sh only if a test has left the file "permit", which holds the time when it did so.
# A test can thus look at its fault, and then at what one run made of it, with no race.
cd "${0%/*}" || exit
. ./environment
mv permit taken 2> /dev/null || exit 0
waited=$(($(date +%s) - $(< taken)))
said=$(./check_devices.sh 2>&1)
echo "checked after $waited s with status $?: ${said//$'\n'/ }"
