"""The public parts of a cluster, which add policy to the mechanisms below them."""
