"""What values mean: their types, their units and their statistics."""
