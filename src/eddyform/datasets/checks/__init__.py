"""Checks of a set of cases as a whole, for mistakes that no single file shows."""
