"""Errors, the clock, derived randomness, the process group and the registry."""
