"""The daemons' logs, and bookmarks that follow them through rotation."""
