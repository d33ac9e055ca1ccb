"""The run folder: checkpoints, the metric log and where it is written."""
