"""Finding and healing drift from a known state."""
