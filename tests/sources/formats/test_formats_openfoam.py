"""OpenFOAM cases, in and out."""

import multiprocessing
import os
import pickle
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam import volume
from eddyform.sources.layout import Layout
from eddyform.sources.opening import detect_format, open_source
from eddyform.sources.writing import write_pvd
from tests.sources.formats.test_formats_arrays import read_all
from tests.support.foam_cases import run


@pytest.fixture
def foam(shared, tmp_path, pv):
    """Writable copies of the cases ascii and binary."""
    folder = shutil.copytree(shared / "data/openfoam_raw", tmp_path / "foam", copy_function=shutil.copyfile)
    for each in (folder, *folder.rglob("*/")):
        each.chmod(0o755)
    return folder


def edit(file, old, new):
    file.write_text(re.sub(old, new, file.read_text(), count=1))


def state(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_openfoam_equals_the_preprocessed_frames(foam, shared, capfd, caplog):
    before, source = state(foam), pickle.loads(pickle.dumps(read_all(foam)))
    assert detect_format(foam) == "openfoam" and source.cases == ["ascii", "binary"]
    assert source.channels == ("U_x", "U_y", "p") and source.vectors == {"U": ("U_x", "U_y")}
    for number, case in enumerate(source.cases):
        folder = shared / f"data/openfoam_flows/case_{number}"
        assert source.times(case) == [0, 97.5, 100] and source.fingerprint(case)
        expected = torch.stack([torch.load(folder / f"{axis}.th") for axis in "xy"], dim=1)
        assert np.allclose(source.positions(case), expected.double(), rtol=2**-10, atol=1e-6)
        for step in (2, 1):
            expected = torch.load(folder / f"{37 + step:08d}_mesh.th").T
            assert np.allclose(source.frame(case, step), expected.double(), rtol=2**-10, atol=2**-24)
        assert np.allclose(source.frame(case, 0), [float(torch.load(folder / "U_init.th")), 0, 0], rtol=2**-10)
    assert state(foam) == before and capfd.readouterr() == ("", "") and not caplog.records


def test_the_settings_need_no_second_parse_of_the_first_frame(foam, monkeypatch):
    parsed, read_field = Counter(), volume.read_field

    def counted(path, case):
        parsed[path] += 1
        return read_field(path, case)

    source = open_source(foam)
    monkeypatch.setattr(volume, "read_field", counted)
    source.frame("binary", 0)
    assert any("is fixed" in name for name in source.constants("binary"))
    assert {path.name for path in parsed} >= {"U", "p"} and set(parsed.values()) == {1}


def test_a_case_is_read_after_a_fork(foam):
    source = read_all(foam)
    last = source.frame("binary", 2).numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(np.array_equal(source.frame("binary", 2), last)) + 10)
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 11


def test_a_compressed_case(foam):
    case = foam / "ascii"
    expected = open_source(case).frame("ascii", 2)
    edit(case / "system/controlDict", "writeFormat", "writeCompression on; writeFormat")
    run(case, "foamFormatConvert")
    assert (case / "100/U.gz").exists() and not (case / "constant/polyMesh/points").exists()
    assert torch.equal(read_all(case).frame("ascii", 2), expected)
    os.truncate(case / "100/U.gz", 20_000)
    with pytest.raises(DataError, match=r"100/U.*cut short"):
        read_all(case)


def test_a_decomposed_case(foam, tmp_path, pv):
    case = foam / "binary"
    whole = open_source(case)
    expected = torch.cat([whole.positions("binary"), whole.frame("binary", 2)], dim=1).numpy()
    header = "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }"
    method = "numberOfSubdomains 3; method simple; simpleCoeffs { n (3 1 1); delta 0.001; }"
    (case / "system/decomposeParDict").write_text(f"{header}\n{method}\n")
    run(case, "decomposePar", "-time", "0:")
    for time in ("97.5", "100"):
        shutil.rmtree(case / time)
    before, source = state(case), read_all(case)
    found = torch.cat([source.positions("binary"), source.frame("binary", 2)], dim=1).numpy()
    assert source.times("binary") == [0, 97.5, 100] and state(case) == before
    assert np.allclose(*(rows[np.argsort(rows[:, 0] + np.pi * rows[:, 1])] for rows in (found, expected)), atol=1e-7)
    written = write_pvd(tmp_path, "out", source, "binary", [(0, {"p": found[:, 4]})])
    assert np.array_equal(pv.read(written)[0].cell_data["p"], found[:, 4])
    os.truncate(case / "processor1/100/p", 2000)
    with pytest.raises(DataError, match=r"processor1/100/p"):
        read_all(case)
    (case / "processor1/100/p").unlink()
    with pytest.raises(DataError, match="processor1/100/p is missing"):
        read_all(case)
    shutil.rmtree(case / "processor2")
    with pytest.raises(DataError, match="processor2/constant/polyMesh is missing"):
        read_all(case)


@pytest.mark.parametrize("case", ["ascii", "binary"])
@pytest.mark.parametrize("name", ["97.5/U", "100/p", "constant/polyMesh/faces", "constant/polyMesh/points"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_openfoam_file(foam, capfd, case, name, share):
    os.truncate(foam / case / name, int((foam / case / name).stat().st_size * share))
    with pytest.raises(DataError, match=f"{case}/{name}"):
        read_all(foam / case)
    assert capfd.readouterr() == ("", "")


def test_other_bad_openfoam_cases(foam):
    shutil.copy(foam / "ascii/100/p", foam / "binary/100/p")
    with pytest.raises(DataError, match="binary/100/p"):
        read_all(foam)
    (foam / "binary/97.5/U").unlink()
    with pytest.raises(DataError, match=r"binary/97\.5 has no field 'U'"):
        read_all(foam)
    for time in ("102.5", "107.5"):
        shutil.copytree(foam / "ascii/100", foam / "ascii" / time)
    with pytest.raises(DataError, match="ascii: the frame with time 105 is missing"):
        read_all(foam)
    shutil.copytree(foam / "binary/constant/polyMesh", foam / "ascii/100/polyMesh")
    with pytest.raises(DataError, match=r"100/polyMesh has other cells.*topology must not change"):
        read_all(foam)


def test_choosing_frames_and_fields_of_openfoam(foam, caplog):
    case = foam / "ascii"
    assert open_source(case, Layout(first_frame=1)).times("ascii") == [97.5, 100]
    source = open_source(case, Layout(fields={"p": "p", "height": "Cy"}))
    assert source.static_channels == ("height",) and "skipping U" in caplog.text
    assert np.allclose(source.frame("ascii", 2)[:, 1], source.positions("ascii")[:, 1], atol=1e-6)
    edit(case / "system/fvSchemes", "backward", "steadyState")
    caplog.set_level("INFO", "eddyform")
    assert open_source(case).times("ascii") == [100] and "solver is steady" in caplog.text
    for time in ("0", "97.5", "100"):
        shutil.rmtree(case / time)
    source = open_source(case)
    assert source.channels == () and source.positions("ascii").shape == (3550, 2)


def test_predictions_on_an_openfoam_mesh(foam, tmp_path, pv):
    source = open_source(foam / "binary")
    values = [source.frame("binary", step).numpy() for step in (1, 2)]
    frames = ((2.5 * step, {"U": each[:, :2], "p": each[:, 2]}) for step, each in enumerate(values))
    file = write_pvd(tmp_path / "out", "flow", source, "binary", frames)
    reader = pv.get_reader(file)
    reader.set_active_time_value(2.5)
    mesh = reader.read()[0]
    assert set(mesh.celltypes) == {pv.CellType.WEDGE} and mesh.bounds == pytest.approx((-0.5, 1, -0.5, 0.5, 0, 0.1))
    assert np.array_equal(mesh.cell_data["U"], values[1] * [1, 1, 0]) and set(mesh.array_names) == {"U", "p"}
    again = open_source(tmp_path / "out")
    assert again.channels == source.channels and again.times("flow") == [0, 2.5]
    assert np.array_equal(again.frame("flow", 1), values[1])
    assert torch.equal(again.positions("flow"), source.positions("binary"))
