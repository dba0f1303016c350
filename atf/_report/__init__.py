"""Run records, their HTML report, and verdicts. Nothing here imports pytest."""
