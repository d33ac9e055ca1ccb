"""The formats that VTK's readers open: VTK's own, EnSight, CGNS, Exodus and others."""
