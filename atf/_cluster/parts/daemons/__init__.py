"""Slurm's daemons: their control, readiness, crashes and upgrades."""
