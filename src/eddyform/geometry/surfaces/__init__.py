"""Surfaces, their sides, and the distances to them."""
