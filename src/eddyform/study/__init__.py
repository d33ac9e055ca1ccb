"""What ``inspect`` finds in a study, and the run file that ``init`` writes for it."""
