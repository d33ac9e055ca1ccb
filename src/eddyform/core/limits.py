"""The sizes past which a run file or a data file is refused at once. Each is far above what is in use today."""

MOST_POINTS = 10**9  # in one case
MOST_FRAMES = 10**6  # in one case
MOST_CASES = 10**7  # in one file
MOST_COMPONENTS = 10**4  # of one field

MOST_WIDTH = 2**16  # channels, heads, modes, slices and the like
MOST_DEPTH = 1000  # layers of one part, and frames that a model looks at
MOST_TOKENS = 10**7  # latent tokens, and supernodes
MOST_GRID_POINTS = 512**3  # in a grid that is asked for with grid_resolution
MOST_UNROLLED = 10**4  # steps of one training sample
MOST_MEMBERS = 1000  # of an ensemble
MOST_SAMPLES = 10**8  # in a dataset that is repeated
MOST_WORKERS = 1024  # processes that load for one rank
MOST_DESIGNS = 10**5  # in one sweep
MOST_GENERATED = 10**6  # cases that one command solves
