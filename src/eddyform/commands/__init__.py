"""The commands, their flags, and the same as Python functions."""
