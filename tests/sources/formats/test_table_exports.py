"""Point tables as each solver exports them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from eddyform.core.errors import DataError
from eddyform.sources.formats.tables.csv_points import recognises
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.sources.formats.test_formats_arrays import read_all
from tests.sources.formats.test_formats_csv import table
from tests.support.data_commands import command
from tests.support.lab import ROOT

INPUTS = ROOT / "tests/inputs"
POINTS = [[0, 0, 0], [1, 2, 3], [2, 1, 5]]


def rows_of(values, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in values)


def fields_of(source):
    return {each.name: each for each in source.fields}


@pytest.mark.parametrize(
    ("name", "skipped", "first", "dimensions", "channels"),
    [
        ("tecplot", 3, 0, 2, ("P",)),
        ("paraview_block", 1, 1, 3, ("p",)),
        ("star", 1, 0, 3, ("Pressure", "Velocity_x", "Velocity_y", "Velocity_z")),
        ("fluent", 1, 1, 3, ("pressure", "velocity_x", "velocity_y", "velocity_z")),
        ("cfdpost", 6, 0, 3, ("Pressure", "Velocity_x", "Velocity_y", "Velocity_z")),
        ("nospaceunit", 1, 0, 2, ("p",)),
        ("cp1252b", 1, 0, 2, ("Température", "Viscosité")),
    ],
)
def test_exports_have_the_numbers_that_numpy_reads(name, skipped, first, dimensions, channels, caplog):
    file = INPUTS / f"tables/{name}.csv"
    source, values = read_all(file), np.loadtxt(file, delimiter=",", skiprows=skipped, encoding="cp1252")[:, first:]
    assert source.channels == channels and not caplog.messages
    assert [each.type for each in source.fields].count("vector") == (len(channels) == 4)
    np.testing.assert_array_equal(source.positions(name), values[:, :dimensions])
    np.testing.assert_array_equal(source.frame(name, 0), values[:, dimensions:])


def test_su2s_surface(shared):
    source = read_all(shared / "data/su2_airfoil/surface.csv")
    values = np.loadtxt(source.origin, delimiter=",", skiprows=1)
    assert source.channels == ("Density", "Momentum_x", "Momentum_y", "Energy")
    np.testing.assert_array_equal(np.hstack([source.positions("surface"), source.frame("surface", 0)]), values[:, 1:])


def test_map_coordinates_keep_their_axes():
    source = read_all(file := INPUTS / "utm_offset/site_4m.csv")
    np.testing.assert_array_equal(source.positions("site_4m"), np.loadtxt(file, delimiter=",", skiprows=1)[:, :2])


@pytest.mark.parametrize(
    ("header", "vector"),
    [
        ("Centroid[X] (m),Centroid[Y] (m),Centroid[Z] (m),Velocity[i],Velocity[j],Velocity[k],Index", "Velocity"),
        ("Position[X],Position[Y],Position[Z],Shear[i] (Pa),Shear[j] (Pa),Shear[k] (Pa),Block Number", "Shear"),
        ("X Location (mm),Y Location (mm),Z Location (mm),UX,UY,UZ,Node Number", "U"),
        ("X,Y,Z,U-U1,U-U2,U-U3,Node Label", "U"),
        ("COORD.COOR1,COORD.COOR2,COORD.COOR3,U1,U2,U3,Element Label", "U"),
        ("x,y,z,mean-x-velocity,mean-y-velocity,mean-z-velocity,cellnumber", "mean-velocity"),
        ("CoordinateX,CoordinateY,CoordinateZ,VelocityX,VelocityY,VelocityZ,Global_Index", "Velocity"),
        ("x,y,z,Velocity u,Velocity v,Velocity w,Node", "Velocity"),
        ("Points_0,Points_1,Points_2,U_0,U_1,U_2,Point ID", "U"),
    ],
)
def test_spellings_in_any_order_of_columns(tmp_path, header, vector):
    rng = np.random.default_rng(0)
    values = np.hstack([POINTS, rng.normal(size=(3, 3)), [[1], [2], [3]]])
    for order in (rng.permutation(7) for _ in range(4)):
        source = table(tmp_path, rows_of([np.array(header.split(","))[order], *values[:, order]]))
        assert [(each.name, each.type) for each in source.fields] == [(vector, "vector")]
        np.testing.assert_array_equal(np.hstack([source.positions("a"), source.frame("a", 0)]), values[:, :6])


@pytest.mark.parametrize("names", ["T1,T2", "Ex,Ey", "dx,dy", "x-plus,y-plus", "grad(T),mag(U)", "Ux,Uz", "u,v"])
def test_what_only_looks_like_a_vector_or_a_unit_stays(tmp_path, names):
    source = table(tmp_path, f"x,y,{names}\n0,0,1,2\n1,1,3,4\n")
    assert list(fields_of(source)) == names.split(",") and not source.units.fields


def test_two_components_are_a_vector_only_in_their_own_plane(tmp_path):
    source = table(tmp_path, "x,z,U_x,U_y,z-wind,x-wind\n0,0,1,2,3,4\n1,1,5,6,7,8\n")
    assert list(fields_of(source)) == ["U_x", "U_y", "wind"] and source.channels[2:] == ("wind_x", "wind_z")
    assert source.frame("a", 0)[0].tolist() == [1, 2, 4, 3]


def test_a_vector_beside_its_magnitude(tmp_path):
    source = table(tmp_path, "X,Y,Velocity,Velocity u,Velocity v\n0,0,5,3,4\n1,1,13,5,12\n")
    assert source.channels == ("Velocity", "Velocity_vector_x", "Velocity_vector_y")


@pytest.mark.parametrize("names", ["s_xx,s_xy,s_xz,s_yy,s_yz,s_zz", "S-S11,S-S12,S-S13,S-S22,S-S23,S-S33"])
def test_a_symmetric_tensor_is_put_in_vtks_order(tmp_path, names):
    source = table(tmp_path, f"x,y,z,{names}\n" + rows_of([*point, 11, 12, 13, 22, 23, 33] for point in POINTS))
    assert [each.type for each in source.fields] == ["symmetric_tensor"]
    assert source.frame("a", 0)[0].tolist() == [11, 22, 33, 12, 23, 13]


def test_the_names_of_the_columns_go_on_working(tmp_path):
    text = "x(m),y(m),p(Pa),y-velocity,x-velocity,U_x,U_y,H(m)\n0,0,1,2,3,0,0,7\n1,1,4,5,6,0,0,7\n"
    stored = {name: each.stored_as for name, each in fields_of(table(tmp_path, text)).items()}
    assert stored == {"p": ("p(Pa)",), "velocity": ("x-velocity", "y-velocity"), "U": (), "H": ("H(m)",)}
    fields = {"p(Pa)": "p(Pa)", "V": ["x-velocity", "y-velocity"], "velocity": "velocity"}
    source = table(tmp_path, text, Layout(positions=["x(m)", "y(m)"], fields=fields, parameters=["H(m)"]))
    assert source.frame("a", 0)[0].tolist() == [1, 3, 2, 3, 2] and source.parameters("a") == {"H(m)": 7}


def test_repeated_columns_must_agree(tmp_path):
    source = read_all(INPUTS / "fluent_columns/fluentdup")
    frame = source.frame("a", 0)
    assert source.positions("a").shape == (9, 2) and source.channels == ("pressure", "velocity_x", "velocity_y")
    assert frame.amin(0).tolist() == [0, 2, 1] and frame.amax(0).tolist() == [1, 3, 2]
    assert table(tmp_path, "x,Centroid[X],p,p\n0,0,1,1.0\n1,1,2,2e0\n").channels == ("p",)
    with pytest.raises(DataError, match="two columns called x that differ"):
        table(tmp_path, "x,p,x\n5000000,1,5000000\n5000001,2,5000002\n")


def test_cases_in_other_units_are_converted(caplog):
    source = read_all(INPUTS / "mixed_units/units")
    np.testing.assert_allclose(source.positions("run1"), source.positions("run0"))
    np.testing.assert_allclose(source.frame("run1", 0), source.frame("run0", 0))
    assert (source.units.length, source.units.fields) == ("m", {"p": "Pa"}) and "run1.csv" in caplog.text


@pytest.mark.parametrize(
    "header",
    [
        "x [m],y [mm],Ux [ m s^-1 ],Uy [km/h]",
        "x(m),y(mm),Ux(m s^-1),Uy(km/h)",
        "x,y,Ux,Uy\n[m],(mm),m s^-1,km/h",
        "% Length unit,m\n% x,y (mm),Ux (m s^-1),Uy (km/h)",
    ],
)
def test_columns_in_other_units_are_converted(tmp_path, header):
    source = table(tmp_path, f"{header}\n0,0,1,36\n1,500,2,72\n")
    assert (source.units.length, source.units.fields) == ("m", {"U": "m s^-1"})
    np.testing.assert_allclose(source.positions("a"), [[0, 0], [1, 0.5]])
    np.testing.assert_allclose(source.frame("a", 0), [[1, 10], [2, 20]])


def test_comsols_times():
    source = read_all(INPUTS / "comsol_columns/comsol")
    assert source.channels == ("T",) and source.times("run1") == [0, 0.5, 1] and source.units.fields == {"T": "K"}
    assert [source.frame("run1", step)[-1].item() for step in range(3)] == [301, 301.5, 302]
    source = read_all(INPUTS / "comsol_columns/comsol_txt")
    assert source.channels == ("u", "p") and source.times("a") == [0, 1]
    assert [source.frame("a", step).unique(dim=0).tolist() for step in range(2)] == [[[1, 10]], [[2, 20]]]


def test_stated_times_may_be_uneven_and_in_any_order(tmp_path):
    names = ",".join(f"k (W/(m*K)) @ t={time}" for time in ("5", "0", "1", "2", "3E0"))
    source = table(tmp_path, f"% x,{names}\n0,5,0,1,2,3\n1,6,1,2,3,4\n")
    assert source.times("a") == [source.frame("a", step)[0].item() for step in range(5)] == [0, 1, 2, 3, 5]
    assert source.units.fields == {"k": "W/(m*K)"}


@pytest.mark.parametrize("separator", [",", "   ", " "])
def test_a_sweep_is_not_taken_for_time(tmp_path, separator):
    def text(*labels):
        return "% " + rows_of([["x", *(f"T (K) @ {label}" for label in labels)], [0, 1, 2], [1, 3, 4]], separator)

    source = table(tmp_path, text("t=0, p=2", "t=1, p=2"))
    assert source.times("a") == [0, 1] and source.parameters("a") == {"p": 2} and source.channels == ("T",)
    for labels in (("p=1", "p=2"), ("t=0, p=1", "t=1, p=2")):
        with pytest.raises(DataError, match="different solutions of a sweep"):
            table(tmp_path, text(*labels))
    source = table(tmp_path, text("p=1", "p=2"), Layout(fields={"T": "T (K) @ p=2"}))
    assert source.frame("a", 0).tolist() == [[2], [4]] and source.times("a") is None


def test_comsols_dimension_decides(tmp_path):
    assert table(tmp_path, "% Dimension,3\n% x,y,z,T\n0,0,1,5\n1,2,1,6\n").positions("a").shape == (2, 3)
    assert table(tmp_path, "% Dimension,2\n% r,z,T\n0,3,5\n1,2,6\n").positions("a").tolist() == [[0, 3], [1, 2]]
    assert table(tmp_path, "% Dimension,1\n% X,x (m)\n0,0.5\n1,1.5\n").positions("a").tolist() == [[0], [1]]


def test_text_files_are_recognised_by_their_header(tmp_path):
    assert recognises(INPUTS / "comsol_columns/comsol_txt/a.txt") and recognises(INPUTS / "tables/tecplot.csv")
    (tmp_path / "p.raw").write_text("# p  POINT_DATA 3\n#  x  y  z  p\n" + rows_of(([*p, 7] for p in POINTS), " "))
    (tmp_path / "notes.txt").write_text("moved the inlet in x\nby 3 mm\n")
    assert recognises(tmp_path / "p.raw") and not recognises(tmp_path / "notes.txt")
    assert read_all(tmp_path, Layout(format="csv", files="*.raw")).positions("p").tolist() == POINTS


def test_a_text_file_beside_csv_files_is_no_case(tmp_path, caplog):
    (tmp_path / "outline.txt").write_text("x y\n0 0\n1 1\n")
    assert table(tmp_path, "x,p\n0,1\n1,2\n").cases == ["a"] and "skipping outline.txt" in caplog.text


def test_cfd_posts_faces_and_blocks(tmp_path):
    source = read_all(INPUTS / "tables/cfdpost_faces.csv")
    assert source.channels == ("Pressure",) and source.positions("cfdpost_faces").shape == (30, 3)
    assert source.mesh("cfdpost_faces").dataset.cell_connectivity.tolist() == [0, 1, 2, 1, 2, 3]
    first = "[Name]\nPlane 1\n\n[Data]\nNode Number, X, Y, Z, p\n7,0,0,0,1\n5,1,0,0,2\n9,0,1,0,3\n\n[Faces]\n5, 7, 9\n"
    source = table(tmp_path, first + "\n[Name]\ninlet\n\n[Data]\nX, Y, Z, p\n0,0,1,4\n0,1,2,5\n")
    assert source.name == "Plane 1" and source.mesh("a").dataset.cell_connectivity.tolist() == [1, 0, 2]
    inlet = source.regions["inlet"]
    assert inlet.role == "inlet" and inlet.positions("a").tolist() == [[0, 0, 1], [0, 1, 2]]
    with pytest.raises(DataError, match="line 12: there is no node"):
        table(tmp_path, first.replace("0,1,2\n", "").replace("[Faces]\n5, 7, 9", "[Faces]\n0, 1, 2\n0, 1, 3"))


def test_tecplots_header(tmp_path):
    head = 'VARIABLES = "X [m]"\n"Y [m]"\n"Static P"\nZONE T="a", I=2, J=1\n DATAPACKING=POINT\n'
    source = table(tmp_path, head + "0 0 1\n1 2 3\n")
    assert source.channels == ("Static P",) and source.positions("a").tolist() == [[0, 0], [1, 2]]
    for text, message in [
        (head.replace("POINT", "BLOCK") + "0 1 0\n2 1 3\n", "point by point"),
        (head + "0 0 1\n1 2 3\nZONE I=1\n0 0 2\n", "several zones"),
        (head + "0 0 1\n", "1 points, but its ZONE line says 2"),
    ]:
        with pytest.raises(DataError, match=message):
            table(tmp_path, text)


def test_abaqus_frames(tmp_path):
    header = "ODB Name,Step,Frame,Node Label,X,Y,Z,S-Mises\n"
    parts = [
        header + rows_of(["a.odb", "Step-1", f"Increment {n}: Step Time = {n / 2}", 1, *p, n + p[0]] for p in POINTS)
        for n in (1, 2)
    ]
    source = table(tmp_path, "".join(parts))
    assert source.times("a") == [0.5, 1] and source.frame("a", 1).tolist() == [[2], [3], [4]]
    with pytest.raises(DataError, match="line 5: a second table of the same points"):
        table(tmp_path, parts[0] * 2)


def test_rows_that_paraview_marks_are_left_out(tmp_path, caplog):
    source = table(tmp_path, "x,p,vtkValidPointMask,vtkGhostType\n0,1,1,0\n1,nan,0,0\n2,3,1,0\n2,3,1,1\n")
    assert source.frame("a", 0).tolist() == [[1], [3]] and len(caplog.messages) == 2


def test_flags_are_categories_by_their_name(tmp_path):
    rows = rows_of([n, n % 3, n % 3, n % 3, n % 2 / 2] for n in range(8))
    source = table(tmp_path, "x,MaterialID,node_type,T,zone\n" + rows)
    assert [each.type for each in source.fields] == ["category", "category", "scalar", "scalar"]


def test_a_driving_column(caplog):
    folder = INPUTS / "parameter_in_time/windcsv"
    source = read_all(folder, Layout(parameters=["wind"]))
    assert [source.parameters_at("a", step)["wind"] for step in range(4)] == [1, 1, -1, -1] and not caplog.messages
    read_all(folder)
    assert len(caplog.messages) == 1 and "wind is the same" in caplog.text and "layout.parameters" in caplog.text


def test_frames_in_a_folder_have_the_times_that_they_state(tmp_path, caplog):
    for step, time in enumerate((0, 0.25, 1)):
        (tmp_path / f"f_{step}.csv").write_text(f"Time,x,u,wind\n{time},0,1,{step % 2}\n{time},1,2,{step % 2}\n")
    assert read_all(tmp_path, Layout(series=True)).times(tmp_path.name) == [0, 0.25, 1] and "wind is" in caplog.text
    shutil.copy(tmp_path / "f_1.csv", tmp_path / "f_3.csv")
    with pytest.raises(DataError, match=r"f_3\.csv has the time 0\.25"):
        open_source(tmp_path, Layout(series=True)).times(tmp_path.name)


def test_a_whole_file_is_not_said_to_be_cut_short(tmp_path):
    with pytest.raises(DataError, match=r"line 3 has 2 values.*Correct or remove the line\.$"):
        table(tmp_path, "x,y,p\n0,0,1\n1,1\n2,0,3\n")


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["comsol", "fluent"])
def test_tables_go_through_init_a_test_run_and_predict(tmp_path, monkeypatch, capsys, solver):
    monkeypatch.chdir(tmp_path)
    if solver == "comsol":
        shutil.copytree(INPUTS / "comsol_columns/comsol", "data")
    else:
        Path("data").mkdir()
        header, *lines = (INPUTS / "tables/fluent.csv").read_text().splitlines()
        for number in range(1, 5):
            Path(f"data/run{number}.csv").write_text("\n".join([header, *lines[number:]]))
    Path("data/parameters.csv").write_text("case,speed [m/s]\n" + rows_of([f"run{n}", n] for n in range(1, 5)))
    command(capsys, "init", "data", "--output", "run.yaml")
    command(capsys, "train", "--hp", "run.yaml", "--testrun")
    (run,) = (file.parent for file in Path().rglob("hp_resolved.yaml"))
    command(capsys, "predict", run, "data/run4.csv", "--out", "predicted")
    predicted, given = open_source(Path("predicted")), open_source(Path("data/run4.csv"))
    (case,) = predicted.cases
    assert set(given.channels) <= set(predicted.channels) and predicted.frame(case, 0).isfinite().all()
    np.testing.assert_allclose(predicted.positions(case), given.positions("run4"), atol=1e-6)


def test_the_components_of_star_in_capitals(tmp_path):
    (tmp_path / "a.csv").write_text("X,Y,U[I] (M/S),U[J] (M/S)\n0,0,1,2\n1,1,3,4\n")
    assert open_source(tmp_path).vectors == {"U": ("U_x", "U_y")}
