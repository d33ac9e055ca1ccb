"""Flows past obstacles, meshed by gmsh and solved by OpenFOAM."""
