"""Pure functions over the text that Slurm reads and writes."""
