"""A sandbox's faster clock, which runs ahead only while the sandbox is waiting.

All processes add the same *skew* to the kernel's time. It is kept in one shared page (``page``),
which programs read through a preloaded library (``preload.c``) and tests through stand-ins for
``time`` and ``datetime`` (``python``). Init lets the skew grow in short leases for as long as
nothing in the sandbox is computing or kept from a CPU (``governor``). Work therefore takes the
same cluster time as without warp, and a slow machine cannot cause a time-out.

A test may also add to the skew, in ``jumps`` that are made while the sandbox is at ``rest``.

libfaketime cannot do this. Its rate is fixed, and its processes agree on the time only through
an environment variable, which Slurm withholds from a Prolog or Epilog.
"""
