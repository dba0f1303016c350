"""Node states: reading, awaiting and changing them."""
