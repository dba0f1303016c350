"""What a test asks of a cluster, and how that is met."""
