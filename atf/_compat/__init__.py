"""The flat ``atf.*`` functions of SchedMD's harness, as a thin layer over ``Engine``."""

from atf._compat.logger import extend_logging

extend_logging()
