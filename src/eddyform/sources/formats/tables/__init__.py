"""Text tables, and the points that solvers export as such."""
