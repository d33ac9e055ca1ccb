"""What to minimise, and how to advance in time."""
