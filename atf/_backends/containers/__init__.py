"""Clusters in containers, through the docker or podman command: attached to, or made for a run."""
