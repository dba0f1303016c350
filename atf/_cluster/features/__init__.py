"""What is built on the parts."""
