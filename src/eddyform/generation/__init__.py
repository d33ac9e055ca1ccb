"""Making training data: flows solved with OpenFOAM, and plates in plane stress."""
