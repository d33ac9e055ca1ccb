import math
import shutil
import statistics

import numpy as np
import pytest
import torch

from eddyform.core.errors import DataError
from eddyform.datasets.statistics import compute_moments
from eddyform.fields.types import Field
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import disagreements, pool, survey
from eddyform.upt.flow_folder import FlowFolder


class Arrays(Source):
    """Cases given as {"pos": [N, D], "frames": T x [N, C], ...}."""

    origin, fields = "memory", (Field("a", ("a",)), Field("b", ("b",)))

    def __init__(self, **cases):
        self.data, self.cases, self.read = cases, list(cases), set()

    def num_frames(self, case):
        return len(self.data[case]["frames"])

    def positions(self, case):
        return torch.tensor(self.data[case]["pos"])

    def frame(self, case, step):
        self.read.add(case)
        return torch.tensor(self.data[case]["frames"][step])

    def parameters(self, case):
        return self.data[case].get("parameters", {})

    def parameters_at(self, case, step):
        return self.parameters(case) | {name: row[step] for name, row in self.data[case].get("later", {}).items()}

    def times(self, case):
        return self.data[case].get("times")

    def grid(self, case):
        return self.data[case].get("grid")

    def fingerprint(self, case):
        return self.data[case].get("version", "1")


def case(points=5, frames=3, dimension=2, seed=0, **more):
    values = np.random.default_rng(seed).normal([1e5, 0], [1e-2, 1], (frames, points, 2))
    return {"pos": np.arange(points)[:, None] * np.array([3.0, -4.0, 0.0][:dimension]), "frames": values, **more}


def summaries(source, cache=None):
    return survey(source, source.cases, cache)


def test_statistics_are_exact_beside_a_large_offset():
    source = Arrays(x=case(50, 4, parameters={"re": 1, "nu": 2}), y=case(7, 9, seed=1, parameters={"re": 5, "nu": 2}))
    pooled = pool(summaries(source))
    values = np.concatenate([data["frames"].reshape(-1, 2) for data in source.data.values()]).T.tolist()
    assert pooled.mean == pytest.approx([statistics.mean(channel) for channel in values], rel=1e-13)
    assert pooled.std == pytest.approx([statistics.pstdev(channel) for channel in values], rel=1e-8)
    assert (pooled.minimum, pooled.maximum) == (tuple(map(min, values)), tuple(map(max, values)))
    assert (pooled.lower, pooled.upper, pooled.spacing) == ((0, -196), (147, 0), 5)
    assert pooled.parameters == {"re": (3, 2, 1, 5), "nu": (2, 1, 2, 2)}
    np.testing.assert_allclose(compute_moments(source, source.cases, central=False), (pooled.mean, pooled.std))


def test_a_parameter_that_changes_is_pooled_over_all_frames(tmp_path):
    ramp = case(frames=3, parameters={"inflow": 1, "nu": 2}, later={"inflow": [1, 4, 9]})
    source = Arrays(x=ramp, y=case(frames=5, parameters={"inflow": 2, "nu": 4}))
    found = summaries(source, tmp_path)
    assert [each.schedules for each in found] == [{"inflow": (1, 4, 9)}, {}] and found[0].parameters["inflow"] == 1
    pooled, inflows = pool(found), [1, 4, 9, 2, 2, 2, 2, 2]
    assert pooled.parameters["inflow"] == pytest.approx((3, statistics.pstdev(inflows), 1, 9))
    assert (pooled.changing, pooled.parameters["nu"]) == (("inflow",), (3, 1, 2, 4))
    assert summaries(source, tmp_path) == found


def test_a_parameter_must_be_finite_at_every_frame():
    (found,) = summaries(Arrays(x=case(parameters={"inflow": 1}, later={"inflow": [1, math.nan, 3]})))
    assert "inflow of x is missing or not finite at frame 1" in found.problems[0]


def test_a_constant_channel_is_only_shifted():
    source = Arrays(x=case(1000), y=case(77))
    for data in source.data.values():
        data["frames"][:] = [0.1, 0]
    pooled = pool(summaries(source))
    assert (pooled.mean, pooled.std) == ((0.1, 0), (1, 1))


def test_central_moments_weigh_cases_equally():
    source = Arrays(x=case(50), y=case(9, seed=1))
    channels = [data["frames"][..., 1].ravel() for data in source.data.values()]
    kept = [values[abs(values - values.mean()) <= 0.6745 * values.std()] for values in channels]
    mean, std = compute_moments(source, source.cases, central=True)
    assert mean[1] == pytest.approx((kept[0].mean() + kept[1].mean()) / 2)
    assert std[1] == pytest.approx(math.sqrt((kept[0].var() + kept[1].var()) / 2))


def test_repeated_points_and_geometries_without_fields():
    source = Arrays(x={"pos": np.array([[0.0], [2.0], [4.0]]).repeat(3, axis=0), "frames": np.empty((1, 9, 0))})
    source.channels = ()
    (summary,) = summaries(source)
    assert (summary.spacing, summary.problems, pool([summary, summary]).mean) == (2, (), ())


def test_every_fault_is_named_and_the_rest_is_described():
    bad = case(frames=6, parameters={"re": math.inf}, times=[0, 1, 1, 2, 3, 4])
    bad["frames"][[0, 1, 2, 5], 0, 1] = math.nan
    bad["frames"] = [*bad["frames"][:3], bad["frames"][3][:4], *bad["frames"][4:]]
    bad["pos"][2, 0] = math.inf
    found = summaries(Arrays(x=bad, y=case()))
    expected = [
        "positions of x hold NaN or infinity at 1 of 5",
        "frames 0-2, 5 of x holds NaN or infinity in b (4 values).",
        "frame 3 of x has 4 points, but the mesh has 5",
        "parameter re of x is inf",
        "frame 2 of x has the time 1,",
    ]
    assert all(part in problem for part, problem in zip(expected, found[0].problems, strict=True))
    assert found[0].mean[1] == pytest.approx(np.nanmean(np.concatenate(bad["frames"])[:, 1]))
    assert np.isfinite(pool(found).std).all()


def test_damaged_files_do_not_end_the_survey(flows, tmp_path):
    folder = shutil.copytree(flows / "tiny", tmp_path / "data")
    (folder / "case_0/00000002_mesh.th").write_bytes(b"cut")
    (folder / "case_1/x.th").unlink()
    source = FlowFolder(folder)
    found = summaries(source, tmp_path / "cache")
    assert "frame 2 of case_0" in found[0].problems[0] and "00000002_mesh.th" in found[0].problems[0]
    assert len(found[1].problems) == 1 and "x.th is missing" in found[1].problems[0]
    assert not found[2].problems and not disagreements(source, found)
    assert pool(found).lower == pytest.approx((-0.5, -0.5), abs=0.05)


def test_uneven_time_steps_are_a_problem():
    even, uneven = summaries(Arrays(x=case(times=[0, 0.333333, 0.666667]), y=case(frames=4, times=[0, 2, 4, 8])))
    assert even.time_step == pytest.approx(1 / 3, rel=1e-5) and not even.problems
    assert uneven.time_step == 2 and "4 from frame 2 to 3" in uneven.problems[0]


def test_only_changed_cases_are_read_again(tmp_path):
    source = Arrays(x=case(grid=(5, 1), times=[0, 1, 2], parameters={"re": 2}), y=case(), z=case(version=None))
    first = survey(source, ["x"], tmp_path) + survey(source, ["y", "z"], tmp_path)
    source.read.clear()
    assert summaries(source, tmp_path) == first and source.read == {"z"}
    source.data["y"] = case(seed=5, version="2")
    assert summaries(source, tmp_path)[1] != first[1] and source.read == {"y", "z"}


@pytest.mark.parametrize("text", ["{", "[]", '{"format_version": 99}', '{"format_version": 3, "cases": {"x": 1}}'])
def test_an_unusable_cache_is_replaced(tmp_path, text):
    first = summaries(Arrays(x=case()), tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_text(text)
    assert summaries(Arrays(x=case()), tmp_path) == first and file.read_text() != text


def test_an_unwritable_cache_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert summaries(Arrays(x=case()), tmp_path / "file/cache")[0].points == 5
    assert "cannot cache" in caplog.text


def test_disagreements():
    source = Arrays(x=case(), y=case(dimension=3), z=case(frames=1, parameters={"re": 1}))
    dimension, parameters, time = disagreements(source, summaries(source))
    assert "2D in x, z; 3D in y" in dimension and "none in x, y; re in z" in parameters and "one frame in z" in time
    with pytest.raises(DataError, match="no cases"):
        pool([])
