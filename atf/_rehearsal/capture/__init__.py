"""Writing the site folder of a live cluster."""
