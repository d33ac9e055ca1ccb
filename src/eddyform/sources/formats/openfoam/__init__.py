"""OpenFOAM cases: ascii or binary, compressed, whole or decomposed, solved or not.

VTK reads the meshes. The fields are read here, since VTK rounds them to single precision, and knows few of their
macros and no boundary condition.
"""
