"""The flat ``atf.*`` functions of SchedMD's harness, as a thin layer over ``Cluster``."""

__all__: list[str] = []
