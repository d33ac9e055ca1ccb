"""Batches, datasets, neighbour graphs and the plan of what is loaded when."""
