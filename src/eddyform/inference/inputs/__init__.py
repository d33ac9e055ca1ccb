"""Reading and checking what a prediction starts from."""
