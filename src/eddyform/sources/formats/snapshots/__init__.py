"""What the formats share that store a mesh and named arrays for each frame."""
