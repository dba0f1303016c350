"""The mechanisms that change a cluster. The public parts add only their policy."""
