"""A site's folder, and the pure rewrite of its files into those of its twin."""
