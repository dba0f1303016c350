"""Run a command, read a file and write a file on one machine."""
