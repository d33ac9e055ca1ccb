"""Arrays that could be read as something else than they are."""

import numpy as np
import pytest
import xarray
import zarr

from eddyform.core.errors import DataError
from eddyform.sources.coordinates import unwrap_longitudes
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import open_source
from tests.sources.test_side_files import STEADY, parameters_of, write
from tests.support.data_commands import command, write_case


@pytest.mark.parametrize(("version", "shards"), [(2, None), (3, None), (3, (2, 5))])
def test_a_lost_chunk_of_a_zarr_store_is_refused(tmp_path, version, shards):
    store = tmp_path / "a.zarr"
    root = zarr.open_group(store, mode="w", zarr_format=version)
    root.create_array("pos", data=np.arange(10.0).reshape(5, 2))
    root.create_array("angle", data=np.array(0.0))
    root.create_array("p", data=np.arange(35.0).reshape(7, 5), chunks=(1, 5), shards=shards)
    assert open_source(store).frame("a", 6)[:, 0].tolist() == [30, 31, 32, 33, 34]
    (store / ("p/1.0" if version == 2 else "p/c/1/0")).unlink()
    with pytest.raises(DataError, match=r"'p' .* lacks 1 of its \d chunks, which would be read as 0"):
        open_source(store)
    assert open_source(store, Layout(accept_fill_values=True)).num_frames("a") == 7


def write_map(file, longitudes):
    values = np.cos(np.radians(np.array(longitudes) - 20.0)) * np.ones((2, 1))
    coordinates = {"lon": ("lon", np.array(longitudes, float), {"units": "degrees_east"}), "lat": [50.0, 55.0]}
    xarray.Dataset({"h": (("lat", "lon"), values)}, coordinates).to_netcdf(file, engine="scipy")


def test_longitudes_across_the_prime_meridian_are_unwrapped(tmp_path):
    write_map(tmp_path / "a.nc", [350, 355, 0, 5, 10])
    write_map(tmp_path / "b.nc", [335, 340, 345, 350, 355])
    source = open_source(tmp_path)
    assert source.positions("a")[::2, 0].tolist() == [-10, -5, 0, 5, 10] and source.grid("a") == (5, 2)
    assert source.positions("b")[::2, 0].tolist() == [-25, -20, -15, -10, -5]
    np.testing.assert_allclose(source.frame("a", 0)[:, 0], np.cos(np.radians(source.positions("a")[:, 0].numpy() - 20)))


def test_a_region_keeps_its_width_wherever_the_longitudes_jump(tmp_path):
    rng = np.random.default_rng(0)
    for west, width, jump in zip(rng.uniform(0, 360, 50), rng.uniform(1, 300, 50), [0, 180] * 25, strict=True):
        stored = (np.linspace(west, west + width, 40) + jump) % 360 - jump
        assert np.ptp(unwrap_longitudes(stored)) == pytest.approx(width)
    assert unwrap_longitudes(np.arange(0, 360, 2.5)).tolist() == np.arange(0, 360, 2.5).tolist()
    write(tmp_path, {"a.csv": "lon,lat,h\n350,1,1\n10,2,2\n"})
    assert open_source(tmp_path, Layout(positions=["lon", "lat"])).positions("a")[:, 0].tolist() == [-10, 10]


def test_a_flag_that_is_stored_as_floats_is_an_input(tmp_path, capsys):
    solid, front = np.tile(np.arange(12) % 2.0, (3, 1)), (np.arange(12) < np.array([[3], [6], [9]])) * 1.0
    for seed in range(3):
        write_case(tmp_path / f"cases/{seed}.npz", seed, solid=solid, front=front, node_type=solid * 4)
    types = {field.name: field.type for field in open_source(tmp_path / "cases").fields}
    assert (types["solid"], types["node_type"], types["front"]) == ("category", "category", "scalar")
    command(capsys, "init", tmp_path / "cases", "-o", tmp_path / "run.yaml")
    assert "input_fields: [solid, node_type]" in (tmp_path / "run.yaml").read_text()


def test_frames_are_never_split_as_cases(tmp_path):
    rng, as_cases = np.random.default_rng(0), Entry(axes="case point")
    points, frames = rng.random((5, 2)), rng.random((7, 5))
    np.savez(tmp_path / "timed.npz", pos=points, u=frames, t=np.arange(7.0))
    np.savez(tmp_path / "pairs.npz", pos=points, u=frames[:-1], v=frames[1:])
    np.savez(tmp_path / "sound.npz", pos=np.stack([points] * 7), u=frames, v=frames**2)
    with pytest.raises(DataError, match="'t' has a later time for each"):
        open_source(tmp_path / "timed.npz", Layout(fields={"u": as_cases}))
    with pytest.raises(DataError, match="'v' of the first is 'u' of the second"):
        open_source(tmp_path / "pairs.npz", Layout(fields={"u": as_cases, "v": as_cases}))
    assert len(open_source(tmp_path / "sound.npz", Layout(fields={"u": as_cases, "v": as_cases})).cases) == 7


@pytest.mark.parametrize(
    "files", [{"a/parameters.json": '{"u": "5 m/s"}'}, {"parameters.csv": "case,v,u\na,1,5 m/s\n"}]
)
def test_a_parameter_is_not_lost_to_its_unit(tmp_path, files):
    with pytest.raises(DataError, match="u is '5 m/s'"):
        parameters_of(write(tmp_path, {"a/field.csv": STEADY, **files}))
