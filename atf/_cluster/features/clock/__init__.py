"""``slurm.clock``: reading the cluster's time, and moving it forward."""
