"""The sizes past which a run file or a data file is refused at once. Each is far above what is in use today."""

MOST_POINTS = 10**9
"""In one case."""
MOST_FRAMES = 10**6
"""In one case."""
MOST_CASES = 10**7
"""In one file."""
MOST_COMPONENTS = 10**4
"""Of one field."""

MOST_WIDTH = 2**16
"""Channels, heads, modes, slices and the like."""
MOST_DEPTH = 1000
"""Layers of one part, and frames that a model looks at."""
MOST_TOKENS = 10**7
"""Latent tokens, and supernodes."""
MOST_GRID_POINTS = 512**3
"""In a grid that is asked for with ``grid_resolution``."""
MOST_UNROLLED = 10**4
"""Steps of one training sample."""
MOST_MEMBERS = 1000
"""Of an ensemble."""
MOST_SAMPLES = 10**8
"""In a dataset that is repeated."""
MOST_WORKERS = 1024
"""Processes that load for one rank."""
MOST_DESIGNS = 10**5
"""In one sweep."""
MOST_GENERATED = 10**6
"""Cases that one command solves."""
