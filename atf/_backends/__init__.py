"""Where a cluster's hosts and programs come from, and how its daemons are controlled."""
