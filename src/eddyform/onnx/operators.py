"""The operators that need a loop, which a trace cannot record, in ONNX's own text."""

from eddyform.geometry.search.nearest import EXPORTED_SEARCH
from eddyform.geometry.surfaces.walls import EXPORTED_FACET_SEARCH
from eddyform.onnx.orienting import EXPORTED_COMPONENTS

OPSET = 20


def _function(operator: str, inputs: str, output: str, body: str) -> str:
    domain, _, name = operator.partition("::")
    return f"""
    <domain: "{domain}", opset_import: ["": {OPSET}]>
    {name} ({inputs}) => ({output}) {{
        {body}
    }}"""


def _search(measuring: str, pairs: int) -> str:
    """Return a loop that finds the ``found`` nearest of ``size`` things for all ``centres``, and calls them ``joined``.

    ``measuring`` computes the ``squares`` of the distances from ``some`` centres, about ``pairs`` at a time.
    """
    return f"""
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        pairs = Constant <value_ints = [{pairs}]> ()
        count = Shape <end = 1> (centres)
        fitting = Div (pairs, size)
        at_once = Max (fitting, one)
        last = Sub (count, one)
        full_parts = Div (last, at_once)
        parts = Add (full_parts, one)
        trips = Squeeze (parts)
        none = SequenceEmpty <dtype = 7> ()
        searched = Loop (trips, , none) <body = part (int64 number, bool going, seq(int64[?, ?]) so_far)
            => (bool goes_on, seq(int64[?, ?]) more) {{
            first = Mul (at_once, number)
            end = Add (first, at_once)
            some = Slice (centres, first, end, zero)
            {measuring}
            least, nearest = TopK <largest = 0> (squares, found)
            more = SequenceInsert (so_far, nearest)
            goes_on = Identity (going)
        }}>
        joined = ConcatFromSequence <axis = 0> (searched)"""


_TO_POINTS = """
    spread = Unsqueeze (some, two)
    offsets = Sub (spread, by_axis)
    squares = ReduceSumSquare <keepdims = 0> (offsets, one)"""

# Where there are fewer than k points, the farthest repeats.
_NEAREST_POINTS = f"""
    two = Constant <value_ints = [2]> ()
    size = Shape <end = 1> (points)
    found = Min (k, size)
    by_axis = Transpose (points)
    {_search(_TO_POINTS, 2**20)}
    missing = Sub (k, found)
    pads = Concat <axis = 0> (zero, zero, zero, missing)
    rows = Pad <mode = "edge"> (joined, pads)"""

# A point that is within all sides is as far as it is high. Any other adds its distance from the nearest side.
_TO_FACETS = """
    height = MatMul (some, heights)
    along = MatMul (some, alongs)
    beyond = MatMul (some, beyonds)
    from_middle = Abs (along)
    from_end = Sub (from_middle, half_lengths)
    past_end = Max (from_end, nothing)
    past_squared = Mul (past_end, past_end)
    beyond_squared = Mul (beyond, beyond)
    from_sides = Add (past_squared, beyond_squared)
    from_rim = ReduceMin <keepdims = 0> (from_sides, zero)
    most_beyond = ReduceMax <keepdims = 0> (beyond, zero)
    is_outside = GreaterOrEqual (most_beyond, nothing)
    outside = Cast <to = 11> (is_outside)
    in_plane = Mul (from_rim, outside)
    height_squared = Mul (height, height)
    in_space = Add (height_squared, in_plane)
    squares = Add (in_space, penalties)"""

_NEAREST_FACET = f"""
    nothing = Constant <value = double {{0}}> ()
    size = Shape (penalties)
    found = Constant <value_ints = [1]> ()
    {_search(_TO_FACETS, 2**16)}
    rows = Identity (joined)"""

# Each round hooks the label at one end of a link to the lower one at its other end, and shortens the chains.
_COMPONENTS = """
    yes = Constant <value = bool {1}> ()
    labels = Loop (, yes, numbers) <body = round (int64 number, bool going, int64[?] before)
        => (bool goes_on, int64[?] after) {
        at_starts = Gather (before, starts)
        at_ends = Gather (before, ends)
        hooked = ScatterElements <reduction = "min"> (before, at_starts, at_ends)
        after = Gather (hooked, hooked)
        change = Sub (before, after)
        most = ReduceMax <keepdims = 0> (change)
        goes_on = Cast <to = 9> (most)
    }>"""

FUNCTIONS = (
    _function(EXPORTED_SEARCH, "points, centres, k", "rows", _NEAREST_POINTS),
    _function(
        EXPORTED_FACET_SEARCH, "centres, heights, alongs, beyonds, half_lengths, penalties", "rows", _NEAREST_FACET
    ),
    _function(EXPORTED_COMPONENTS, "numbers, starts, ends", "labels", _COMPONENTS),
)
