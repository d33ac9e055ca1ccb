"""The sizes, statistics and faults of the cases in a source."""
