"""Reading the daemons' logs, wherever rotation takes them."""
