"""How far a prediction can be trusted: its intervals, and how unlike the training cases its input is."""
