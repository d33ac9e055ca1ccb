"""Surrogates and their parts."""
