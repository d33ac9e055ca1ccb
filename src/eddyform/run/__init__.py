"""Assembling, resuming and closing a run."""
