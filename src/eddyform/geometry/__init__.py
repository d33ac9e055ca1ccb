"""Points, grids and meshes, and the distances and neighbours among them."""
