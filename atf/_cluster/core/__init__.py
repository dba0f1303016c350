"""What every part of a cluster is built on."""
