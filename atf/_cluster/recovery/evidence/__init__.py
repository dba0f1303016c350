"""What a cluster can tell about a failure."""
