"""Solving flows with OpenFOAM, as data to learn from."""
