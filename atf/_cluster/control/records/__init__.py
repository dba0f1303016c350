"""Reading and setting what Slurm keeps by name: reservations and accounting records."""
