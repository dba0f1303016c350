"""The model of a cluster that fixtures, flat functions and commands share."""
