import numpy as np
import pytest

from eddyform.sources.survey.fill_values import fill_value_in
from tests.support.data_commands import command, write_case


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("fill", [-9999, -999.9, -32768, 1e20, -1e30, 9.96921e36])
def test_a_fill_value_is_found_outside_and_inside_the_range(fill, precision):
    rng = np.random.default_rng(0)
    calm, wide = rng.normal(0, 1, 500), rng.normal(0, 5e4, 500)
    calm[3], wide[:20] = fill, fill
    assert fill_value_in(calm.astype(precision)) == pytest.approx(fill)
    assert fill_value_in(wide.astype(precision)) == pytest.approx(fill)


def test_true_values_may_hit_one_by_chance():
    assert fill_value_in(np.arange(-999.0, 0)) is None
    assert fill_value_in(np.round(np.random.default_rng(0).normal(1e5, 3, 500))) is None


def test_a_fill_value_is_a_problem_unless_the_layout_accepts_it(tmp_path, capsys):
    pressure = np.arange(36.0).reshape(3, 12)
    pressure[1, 4] = -9999
    write_case(tmp_path / "cases/a.npz", p=pressure)
    accepting = ("--layout", "{accept_fill_values: true}")
    assert "p of a has the value -9999" in command(capsys, "inspect", tmp_path / "cases", "--json", status=1)
    command(capsys, "inspect", tmp_path / "cases", "--json", *accepting)
    command(capsys, "convert", tmp_path / "cases", tmp_path / "pack", *accepting)
    command(capsys, "inspect", tmp_path / "pack", "--json")
