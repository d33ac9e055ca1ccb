"""Checking and rewriting a run file, before any data is read."""
