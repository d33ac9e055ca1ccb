"""The parameters and results in the files beside the cases."""
