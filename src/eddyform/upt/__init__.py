"""All that exists only for UPT: its names, its layouts, its datasets and their units."""
