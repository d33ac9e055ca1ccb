"""Samples cut from cases, and the splits of those."""
