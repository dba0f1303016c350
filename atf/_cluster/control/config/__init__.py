"""Writing config files, and bringing the changes into force."""
