"""Reading text and YAML, and writing files so that nothing is lost."""
