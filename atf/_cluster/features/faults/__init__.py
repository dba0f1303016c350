"""Breaking a cluster on purpose, and healing it again."""
