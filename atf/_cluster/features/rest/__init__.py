"""slurmrestd, and requests to it."""
