"""Integration tests of Slurm clusters, with pytest."""
