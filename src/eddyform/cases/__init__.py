"""One case, prepared once and cut into batches."""
