"""Starting, ending and watching Slurm's daemons."""
