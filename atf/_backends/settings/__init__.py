"""atf.yaml: the clusters that a project's tests may run on."""
