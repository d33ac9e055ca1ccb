"""Using a trained model outside a run."""
