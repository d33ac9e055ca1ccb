"""NetCDF and Zarr, and the encodings and units that HDF5 shares with them."""

import multiprocessing
import os
import pickle
import tracemalloc
import warnings

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eddyform.core.errors import DataError
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import open_source
from tests.support.data_commands import command
from tests.support.lab import ROOT

INPUTS = ROOT / "tests/inputs/packed_netcdf"
LAYOUT = "{positions: [lat, lon], fields: {t2m: {axes: time x y}}}"
KINDS = ("classic.nc", "four.nc", "two.zarr", "three.zarr")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    """inspect draws into the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


def write(dataset, file):
    """In the kind of file that its name begins with."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".zarr":
        with warnings.catch_warnings(action="ignore"):
            dataset.to_zarr(file, zarr_format=2 if file.name.startswith("two") else 3, consolidated=False)
    else:
        dataset.to_netcdf(file, engine="scipy" if file.name.startswith("classic") else "h5netcdf")
    return file


def weather(frames=3, shift=0.0):
    """T = 280 + hours + latitude / 10 + longitude / 100, with the latitude descending."""
    coordinates = {
        "time": ("time", 6.0 * np.arange(frames), {"units": "hours since 2000-01-01", "bounds": "time_bnds"}),
        "lat": ("lat", [53.0, 52, 51, 50], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(5.0), {"units": "degrees_east"}),
    }
    data = xr.Dataset(coords=coordinates, attrs={"forcing": 2.0 + shift, "geospatial_lat_min": 50.0})
    data["T"] = (
        (280 + shift + data.time + data.lat / 10 + data.lon / 100).drop_attrs(deep=False).assign_attrs(units="K")
    )
    data["time_bnds"] = ("time", "nv"), np.zeros((frames, 2))
    data["crs"] = (), np.int32(0), {"grid_mapping_name": "latitude_longitude"}
    return data


def assert_is_weather(source, case, step):
    lon, lat = source.positions(case).numpy().T
    assert source.frame(case, step)[:, 0].numpy() == pytest.approx(280 + 6 * step + lat / 10 + lon / 100, abs=1e-6)


@pytest.mark.parametrize("folder", ["packed", "nc"])
def test_each_file_is_unpacked_by_its_own_scale(folder, capsys):
    source = open_source(INPUTS / folder, Layout(positions=["lat", "lon"], fields={"t2m": Entry(axes="time x y")}))
    for case in source.cases:
        assert [source.frame(case, step).unique().item() for step in range(3)] == pytest.approx([280, 281, 282])
    assert source.units.fields == {"t2m": "K"} and source.fields[0].type == "scalar"
    assert "282" in command(capsys, "inspect", INPUTS / folder, "--layout", LAYOUT)
    assert open_source(INPUTS / folder).positions("m0")[1].tolist() == [0, 51]


def test_fill_values_are_counted_and_left_out(capsys):
    source = open_source(INPUTS / "fill", Layout(positions=["lat", "lon"], fields={"t2m": Entry(axes="time x y")}))
    assert source.frame("a", 2).tolist() == [[280]] * 19 and source.positions("a")[0].tolist() == [50, 1]
    output = command(capsys, "inspect", INPUTS / "fill", "--layout", LAYOUT)
    assert "1 of 20 points" in output and "3 missing values of 't2m' (_FillValue -9999)" in output


@pytest.mark.parametrize("kind", KINDS)
def test_an_ordinary_file_needs_no_layout(tmp_path, kind, caplog):
    data = weather()
    data["T"].encoding = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 290.0, "_FillValue": -32767}
    file = write(data, tmp_path / kind)
    for path in (tmp_path, file):
        source = pickle.loads(pickle.dumps(open_source(path)))
        assert source.cases == [file.stem] and source.channels == ("T",) and source.grid(file.stem) == (5, 4)
        assert source.times(file.stem) == [0, 6, 12] and source.parameters(file.stem) == {"forcing": 2}
        assert (source.units.length, source.units.time, source.units.fields) == ("degrees", "hours", {"T": "K"})
        assert_is_weather(source, file.stem, 2)
    assert not caplog.messages


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_is_read_without_the_others_and_after_a_fork(tmp_path, kind):
    data = xr.Dataset({"p": (("time", "x"), np.arange(500_000.0).reshape(500, 1000))})
    data["p"].encoding = {"chunks": (25, 1000)} if kind.endswith("zarr") else {}
    open_source(file := write(data, tmp_path / kind))  # so that the imports do not count
    tracemalloc.start()
    source = open_source(file)
    assert source.frame(file.stem, 400)[3, 0] == 400_003
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data["p"].nbytes / 2
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int(source.frame(file.stem, 0)[7, 0])))
    child.start()
    child.join(30)
    assert child.exitcode == 7


@settings(max_examples=8)
@given(st.permutations(["time", "lat", "lon"]), st.permutations(["time", "lat", "lon"]), st.booleans(), st.booleans())
def test_the_stored_order_does_not_matter(tmp_path_factory, first, second, is_flipped, has_layout):
    folder, data = tmp_path_factory.mktemp("orders"), weather(frames=4).isel(lon=slice(4))
    write(data.transpose(*first, ...), folder / "classic_a.nc")
    write(data.isel(lon=slice(None, None, -1 if is_flipped else 1)).transpose(*second, ...), folder / "classic_b.nc")
    axes = " ".join({"lon": "x", "lat": "y"}.get(name, name) for name in first)
    source = open_source(folder, Layout(fields={"T": Entry(axes=axes)}) if has_layout else None)
    for case in source.cases:
        assert_is_weather(source, case, 3)
        assert source.grid(case) == (4, 4)


def test_later_cases_are_converted(tmp_path, caplog):
    for name, kelvin, hour, metre, units in (("a", 0, 1, 1, "K hours m"), ("b", -273.15, 60, 1e-3, "degC minutes km")):
        temperature, time, length = units.split()
        fields = {"T": (("time", "x"), np.full((2, 3), 300 + kelvin), {"units": temperature})}
        fields["height"] = (), 5.0 * metre, {"units": length}
        times = "time", [0, hour], {"units": f"{time} since 1990-01-01"}
        coordinates = {"time": times, "x": ("x", np.arange(3.0) * metre, {"units": length})}
        write(xr.Dataset(fields, coordinates), tmp_path / f"classic_{name}.nc")
    source = open_source(tmp_path)
    assert source.frame("classic_b", 1)[:, 0].tolist() == pytest.approx([300] * 3)
    assert source.positions("classic_b")[:, 0].tolist() == pytest.approx([0, 1, 2])
    assert source.times("classic_b") == pytest.approx([0, 1]) and source.units.parameters == {"height": "m"}
    assert source.parameters("classic_b") == pytest.approx({"height": 5}) and "T is in degC" in caplog.text


def test_members_on_the_nodes_of_a_mesh(tmp_path, caplog):
    random = np.random.default_rng(0).random
    variables = {
        "U": (("node", "member", "time", "component"), random((6, 2, 3, 2))),
        "state": (("member", "time", "variable", "node"), random((2, 3, 2, 6))),
        "depth": ("node", random(6)),
        "Re": ("member", [10.0, 20]),
        "inflow": (("member", "time"), random((2, 3))),
        "area": ("face", random(4)),
    }
    nodes = {"x": ("node", random(6)), "y": ("node", random(6)), "member": [7, 8], "variable": ["p", "T"]}
    file = write(data := xr.Dataset(variables, nodes), tmp_path / "four.nc")
    source = open_source(file)
    assert source.channels == ("U_x", "U_y", "state_p", "state_T", "depth") and source.static_channels == ("depth",)
    assert np.array_equal(source.frame("four_1", 2), np.c_[data.U[:, 1, 2], data.state[1, 2].T, data.depth])
    assert np.array_equal(source.positions("four_1"), np.c_[data.x, data.y])
    assert source.parameters("four_1") == {"Re": 20} and "inflow" in caplog.text and "area" in caplog.text
    assert open_source(file, Layout(parameters=["inflow"])).parameters_at("four_1", 2) == {"inflow": data.inflow[1, 2]}


def test_a_curved_grid_with_levels_beside_a_surface(tmp_path, caplog):
    lon, lat = np.random.default_rng(0).random((2, 3, 4))
    coordinates = {"lon": (("j", "i"), lon), "lat": (("j", "i"), lat), "depth": [5.0, 15]}
    data = xr.Dataset({"ssh": (("j", "i"), lon + lat)}, coordinates)
    data["salt"] = data.depth + 2 * data.lon + 3 * data.lat
    source = open_source(file := write(data, tmp_path / "four.nc"))
    assert source.channels == ("salt",) and "skipping ssh (not on the dimensions" in caplog.text
    assert source.frame("four", 0)[:, 0].numpy() == pytest.approx(source.positions("four").numpy() @ [2, 3, 1])
    surface = open_source(file, Layout(fields=["ssh"]))
    assert surface.frame("four", 0)[:, 0].numpy() == pytest.approx(surface.positions("four").numpy() @ [1, 1])


def test_a_target_called_y_is_no_coordinate(tmp_path):
    data = xr.Dataset({"y": (("sample", "x"), np.eye(2, 4))}, {"x": np.arange(4.0)})
    source = open_source(write(data, tmp_path / "classic.nc"))
    assert source.channels == ("y",) and source.grid("classic_1") == (4,)


def test_an_unknown_dimension_is_not_guessed(tmp_path):
    data = xr.Dataset({"u": (("Re", "x"), np.arange(8.0).reshape(2, 4))}, {"Re": [10.0, 20], "x": np.arange(4.0)})
    with pytest.raises(DataError, match=r"dimensions \(Re, x\).*axes: <Re> x"):
        open_source(file := write(data, tmp_path / "classic.nc"))
    source = open_source(file, Layout(fields={"u": Entry(axes="case x")}))
    assert source.parameters("classic_1") == {"Re": 20} and source.frame("classic_1", 0)[:, 0].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("steps", [(0, 1), ([0], [1])])
def test_a_file_for_each_time_is_not_taken_for_cases(tmp_path, steps):
    for number, step in enumerate(steps):
        write(weather().isel(time=step), tmp_path / f"classic_{number}.nc")
    with pytest.raises(DataError, match=r"one time each.*join them"):
        open_source(tmp_path)
    source = open_source(tmp_path, Layout(first_frame=-1))
    assert source.times("classic_1") == [6] and source.parameters("classic_1") == {"forcing": 2}


def test_land_is_left_out_and_other_gaps_are_a_problem(tmp_path, capsys):
    data = weather(frames=20)
    data["T"][:, 0, :2] = np.nan
    source = open_source(write(data, tmp_path / "land/classic.nc"))
    assert len(source.positions("classic")) == 18 and source.grid("classic") is None
    assert_is_weather(source, "classic", 19)
    data["T"][4:7, 2, 2] = np.nan
    output = command(capsys, "inspect", write(data, tmp_path / "gaps/classic.nc"), status=1)
    assert "2 of 20 points" in output and "'T' has 3 missing values" in output and "frames 4-6" in output
    data["T"][4, 0, 0] = 280
    with pytest.raises(DataError, match="1 points have values in frame 4"):
        open_source(write(data, tmp_path / "tide/classic.nc")).frame("classic", 4)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.float32([1, 1e20, 3]), {"missing_value": 1e20}, [1, 3]),
        (np.float32([1, -1, -2]), {"missing_value": [-1, -2]}, [1]),
        (np.int16([10, 20, 300]), {"scale_factor": 0.1, "valid_range": np.int16([15, 100])}, [2]),
        (np.int16([10, 20, 300]), {"scale_factor": 0.1, "valid_range": [0.0, 5.0]}, [1, 2]),
        (np.float64([-1, 2, 9]), {"valid_min": 0, "valid_max": 5}, [2]),
        (np.int8([-56, -1, 3]), {"_Unsigned": "true", "_FillValue": np.int8(-1), "add_offset": "0.5"}, [200.5, 3.5]),
    ],
)
def test_encodings_in_hdf5(tmp_path, stored, attributes, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(pos=np.arange(3.0), p=stored)
        file["p"].attrs.update(attributes)
    assert open_source(tmp_path).frame("a", 0)[:, 0].tolist() == pytest.approx(expected)


def test_netcdf_with_the_ending_of_hdf5(tmp_path):
    assert_is_weather(open_source(write(weather(), tmp_path / "four.h5")), "four", 1)


def test_a_store_without_named_dimensions_and_its_fingerprint(tmp_path):
    import zarr

    store = zarr.open_group(tmp_path / "a.zarr", mode="w")
    store["pos"], store["p"] = np.eye(3), np.ones((2, 3))
    source = open_source(tmp_path)
    before = source.fingerprint("a")
    store["p"][1] = 7
    assert source.fingerprint("a") != before and source.frame("a", 1).tolist() == [[7]] * 3


@pytest.mark.parametrize("kind", KINDS[:2])
def test_damaged_files_name_their_cause(tmp_path, kind):
    os.truncate(file := write(weather(40), tmp_path / kind), 4000)
    with pytest.raises(DataError, match=f"{kind}.*cut short"):
        open_source(file)
    file.write_text("<html>Not found</html>")
    with pytest.raises(DataError, match="does not begin as a NetCDF file"):
        open_source(file)
