"""Reading a cluster. Nothing here changes Slurm."""
