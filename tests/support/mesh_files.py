"""Writes one small plate in each format with a mesh, after that format's description or with VTK's own writer."""

import h5py
import numpy as np

COLUMNS, ROWS = 5, 4


def plate(load=1.0, time=0.0):
    """Points [20, 3], quadrilaterals [12, 4], and T = load * (x + 2 y) + time at the points."""
    x, y = np.meshgrid(np.arange(COLUMNS) / 4, np.arange(ROWS) / 4)
    points = np.stack([x.ravel(), y.ravel(), 0 * x.ravel()], axis=1)
    first = (np.arange(ROWS - 1)[:, None] * COLUMNS + np.arange(COLUMNS - 1)).ravel()
    quads = first[:, None] + [0, 1, COLUMNS + 1, COLUMNS]
    return points, quads, load * (points[:, 0] + 2 * points[:, 1]) + time


def dataset(load=1.0, time=0.0):
    import pyvista

    points, quads, values = plate(load, time)
    grid = pyvista.UnstructuredGrid({pyvista.CellType.QUAD: quads}, points)
    grid.point_data["T"] = values
    return grid


def rows(values, form="{}"):
    return "\n".join(" ".join(form.format(each) for each in np.ravel(row)) for row in values)


def write_vtk(stem, load):
    import pyvista

    pyvista.MultiBlock({"plate": dataset(load)}).save(f"{stem}.vtm")


def write_vtkhdf(stem, load):
    dataset(load).save(f"{stem}.vtkhdf")


def write_exodus(stem, load, grid=None):
    import pyvista
    from vtkmodules.vtkIOExodus import vtkExodusIIWriter

    writer = vtkExodusIIWriter()
    writer.SetFileName(f"{stem}.e")
    writer.SetStoreDoubles(1)
    writer.SetInputData(dataset(load) if grid is None else grid)
    with pyvista.vtk_verbosity("off"):
        writer.Write()


def write_ensight(stem, load, tensor=None):
    points, quads, values = plate(load)
    column = "{:12.5e}".format
    part = f"part\n{1:10d}\n"
    coordinates = "\n".join(map(column, points.T.ravel()))
    cells = "\n".join("".join(f"{corner + 1:10d}" for corner in quad) for quad in quads)
    head = "a plate\nof quadrilaterals\nnode id off\nelement id off\n"
    body = f"plate\ncoordinates\n{len(points):10d}\n{coordinates}\nquad4\n{len(quads):10d}\n{cells}\n"
    stem.with_suffix(".geo").write_text(head + part + body)
    stem.with_suffix(".scl").write_text(f"T\n{part}coordinates\n" + "\n".join(map(column, values)) + "\n")
    variables = f"scalar per node: T {stem.name}.scl\n"
    if tensor is not None:
        numbers = "\n".join(map(column, np.repeat(tensor, len(points))))
        stem.with_suffix(".ten").write_text(f"S\n{part}coordinates\n{numbers}\n")
        variables += f"tensor symm per node: S {stem.name}.ten\n"
    text = f"FORMAT\ntype: ensight gold\n\nGEOMETRY\nmodel: {stem.name}.geo\n\nVARIABLE\n{variables}"
    stem.with_suffix(".case").write_text(text)


def write_xdmf(stem, load, names=("T",), times=(0.0,)):
    """As FEniCS does: a collection in time for each field, with the mesh again in every step."""
    points, quads, _ = plate()
    with h5py.File(f"{stem}.h5", "w") as heavy:
        heavy["points"], heavy["quads"] = points, quads
        for number, name in enumerate(names):
            for step, time in enumerate(times):
                heavy[f"{name}/{step}"] = plate(load, time)[2] + 100 * number

    def item(key, shape, kind="Float"):
        attributes = f'Dimensions="{shape}" NumberType="{kind}" Precision="8" Format="HDF"'
        return f"<DataItem {attributes}>{stem.name}.h5:/{key}</DataItem>"

    def grid(name, step, time):
        return f"""<Grid Name="mesh" GridType="Uniform"><Time Value="{time}"/>
        <Topology TopologyType="Quadrilateral" NumberOfElements="12">{item("quads", "12 4", "Int")}</Topology>
        <Geometry GeometryType="XYZ">{item("points", "20 3")}</Geometry>
        <Attribute Name="{name}" AttributeType="Scalar" Center="Node">{item(f"{name}/{step}", "20")}</Attribute>
        </Grid>"""

    collections = [
        f'<Grid Name="{name}" GridType="Collection" CollectionType="Temporal">'
        + "".join(grid(name, step, time) for step, time in enumerate(times))
        + "</Grid>"
        for name in names
    ]
    text = f'<?xml version="1.0"?>\n<Xdmf Version="3.0"><Domain>{"".join(collections)}</Domain></Xdmf>\n'
    stem.with_suffix(".xdmf").write_text(text)


def write_tecplot(stem, load, times=(None,), variables='"X", "Y", "T"'):
    text = f'TITLE = "plate"\nVARIABLES = {variables}\n'
    for time in times:
        points, quads, values = plate(load, time or 0.0)
        when = "" if time is None else f", STRANDID=1, SOLUTIONTIME={time}"
        text += f'ZONE T="at {time}", NODES=20, ELEMENTS=12, DATAPACKING=POINT, ZONETYPE=FEQUADRILATERAL{when}\n'
        text += f"{rows(np.column_stack([points[:, :2], values]))}\n{rows(quads + 1)}\n"
    stem.with_suffix(".dat").write_text(text)


def write_calculix(stem, load):
    points, quads, values = plate(load)
    lines = ["    1C", f"    2C{len(points):30d}{1:38d}"]
    lines += [f" -1{node:10d}" + "".join(f"{each:12.5E}" for each in point) for node, point in enumerate(points, 1)]
    lines += [" -3", f"    3C{len(quads):30d}{1:38d}"]
    for cell, quad in enumerate(quads + 1, 1):
        lines += [f" -1{cell:10d}{9:5d}{0:5d}{1:5d}", " -2" + "".join(f"{corner:10d}" for corner in quad)]
    lines += [" -3", f"  100CL  101 1.00000E+00{len(points):12d}{0:22d}{1:5d}{1:12d}"]
    lines += [" -4  T           1    1", " -5  T           1    1    0    0"]
    lines += [f" -1{node:10d}{value:12.5E}" for node, value in enumerate(values, 1)]
    stem.with_suffix(".frd").write_text("\n".join([*lines, " -3", " 9999", ""]))


WRITERS = {
    "vtk": write_vtk,
    "vtkhdf": write_vtkhdf,
    "exodus": write_exodus,
    "ensight": write_ensight,
    "xdmf": write_xdmf,
    "tecplot": write_tecplot,
    "calculix": write_calculix,
}
