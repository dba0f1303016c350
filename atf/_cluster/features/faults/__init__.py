"""Breaking a cluster on purpose, and mending it again."""
