"""Editing a cluster's config files, and bringing the changes into force."""
