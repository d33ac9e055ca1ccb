"""Which samples are loaded when, and by whom."""
