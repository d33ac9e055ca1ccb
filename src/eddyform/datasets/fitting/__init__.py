"""Describing the data from its training cases."""
