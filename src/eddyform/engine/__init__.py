"""The training loop and the interface of its callbacks."""
