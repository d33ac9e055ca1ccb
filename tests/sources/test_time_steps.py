import json
import pickle

import numpy as np
import pytest

from eddyform.core.errors import DataError
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import sound_cases
from tests.support.data_commands import command

X = np.linspace(0, 1, 11)


def write(folder, **times_of_cases):
    """u = x + 3 t and inflow = 2 t, which linear interpolation gives exactly."""
    folder.mkdir(exist_ok=True)
    for name, times in times_of_cases.items():
        times = np.array(times, dtype=float)
        np.savez(folder / name, pos=X[:, None], time=times, u=X + 3 * times[:, None])
    (folder / "parameters.csv").write_text("time,inflow\n0,0\n10,20\n")
    return folder


@pytest.mark.parametrize(
    "times",
    [
        {"a": [0, 0.1, 0.2, 0.25, 0.35]},
        {"a": np.cumsum(0.1 * 1.01 ** np.arange(9))},
        {"a": [0, 0.1, 0.2], "b": [0, 0.102, 0.204]},
    ],
)
def test_unequal_steps_are_refused_with_the_key_that_evens_them(tmp_path, capsys, times):
    folder = write(tmp_path / "cases", **times)
    (problem,) = json.loads(command(capsys, "inspect", folder, "--json", status=1))["problems"]
    assert "layout: {time_step: 0.1" in problem
    assert "time_step" in command(capsys, "init", folder, "-o", tmp_path / "run.yaml", status=1)


def test_times_with_few_digits_are_even(tmp_path):
    source = open_source(write(tmp_path, a=np.round(np.arange(40) / 30, 3), b=np.round(np.arange(8) / 30, 3)))
    assert len(sound_cases(source, source.cases, None)) == 2


def test_frames_and_parameters_are_interpolated_to_the_step(tmp_path, capsys):
    folder = write(tmp_path / "cases", a=[0, 0.05, 0.2, 0.3, 0.55, 0.6, 0.7], b=np.arange(7) / 10)
    command(capsys, "convert", folder, tmp_path / "pack", "--layout", "{time_step: 0.2}")
    direct = pickle.loads(pickle.dumps(open_source(folder, Layout(time_step=0.2))))
    for source in (direct, open_source(tmp_path / "pack")):
        assert [case.frames for case in sound_cases(source, source.cases, None)] == [4, 4]
        assert source.times("a") == pytest.approx([0, 0.2, 0.4, 0.6])
        assert source.frame("a", 2)[:, 0].tolist() == pytest.approx(X + 1.2)
        assert source.parameters_at("a", 2) == pytest.approx({"inflow": 0.8})


@pytest.mark.parametrize(("step", "cause"), [(0.05, "would invent"), (1, "lasts 0.2")])
def test_a_step_must_suit_the_frames(tmp_path, step, cause):
    with pytest.raises(DataError, match=cause):
        open_source(write(tmp_path, a=[0, 0.1, 0.2]), Layout(time_step=step)).num_frames("a")
