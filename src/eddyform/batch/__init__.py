"""What a model is given, and the steps that prepare it."""
