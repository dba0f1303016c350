"""Real Slurm daemons in Linux namespaces, with no trace on the host."""
