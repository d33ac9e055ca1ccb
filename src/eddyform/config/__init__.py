"""From a YAML file and a command line to one plain, resolved mapping."""
