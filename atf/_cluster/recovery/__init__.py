"""What keeps a cluster that outlives a run from harm: its lock and its journal."""
