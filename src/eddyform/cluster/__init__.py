"""Starting processes: on this machine, from a queue folder, and through SLURM. Nothing here imports torch."""
