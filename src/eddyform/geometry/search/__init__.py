"""Finding neighbours among points and facets."""
