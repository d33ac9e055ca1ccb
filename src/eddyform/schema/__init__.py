"""Checking a node of a run file against a constructor's signature."""
