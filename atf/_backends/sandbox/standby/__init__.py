"""Nodes whose slurmd starts only when they get work.

A slurmd among 10,000 nodes takes a quarter of a second and 19 MB, so there cannot be one for each.
Slurm's own answer, power saving, would show in node states and change which nodes a job gets.

So one server holds the ports of the nodes that *rest*. It registers each with a copy of what a
real slurmd of the same shape sends, and answers pings. Any other message *wakes* the node: the
server lets go of the port, starts the real slurmd, and passes the message on.
"""
