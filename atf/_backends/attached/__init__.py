"""A cluster that exists without us: on this login node, behind SSH, or in containers."""
