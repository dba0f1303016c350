"""Runs pytest or atf, and stands still a little after it has sent its Nth command.

    victim.py N DELAY pytest|atf ARGUMENT...

It then prints MARK, and whoever started it does the harm. With N = 0 it runs to its end, and
prints how many commands it sent.
"""

import atexit
import itertools
import os
import runpy
import signal
import sys
import threading

MARK = "victim is at its point"
TOTAL = "victim's commands:"


def main(point, delay, module, *arguments):
    from atf._hosts.shell import Shell

    count, start = itertools.count(1), Shell.start

    def stand_still():
        os.write(report, f"\n{MARK}\n".encode())
        os.kill(os.getpid(), signal.SIGSTOP)

    def counted(*arguments):
        start(*arguments)
        if next(count) == int(point):
            timer = threading.Timer(float(delay), stand_still)
            timer.daemon = True
            timer.start()

    report = os.dup(1)  # pytest captures the original.
    Shell.start = counted
    atexit.register(lambda: print(TOTAL, next(count) - 1))
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
