"""The commands, and the assembly of a run from its configuration."""
