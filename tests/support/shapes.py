"""Meshes around and on simple shapes, and flows with closed forms on them."""

import json

import numpy as np
import pyvista

from eddyform.geometry.mesh import Mesh


def ring(radius=1.0, around=48, layers=6, outer=4.0):
    """Quadrilaterals between two circles. The first ``around`` points are on the inner one."""
    angles, radii = 2 * np.pi * np.arange(around) / around, np.geomspace(radius, outer, layers + 1)
    points = np.stack([np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))], axis=2).reshape(-1, 2)
    first, step = np.arange(layers)[:, None] * around, np.arange(around)
    following = (step + 1) % around
    quads = np.stack([first + step, first + around + step, first + around + following, first + following], axis=2)
    return pyvista.UnstructuredGrid({pyvista.CellType.QUAD: quads.reshape(-1, 4)}, np.pad(points, ((0, 0), (0, 1))))


def circle(radius=1.0, around=48):
    """Lines, with the corners of the ring's inner edge."""
    points = ring(radius, around, 1, 2 * radius).points[:around]
    lines = np.column_stack([np.full(around, 2), np.arange(around), (np.arange(around) + 1) % around])
    return pyvista.PolyData(points, lines=lines.ravel())


def ball(radius=1.0, subdivisions=3):
    return pyvista.Icosphere(radius=radius, nsub=subdivisions)


def shuffled(surface, seed):
    """The same surface with each facet wound at random, and each with corners of its own."""
    are_lines = not surface.n_faces
    nodes = surface.lines.reshape(-1, 3)[:, 1:] if are_lines else surface.regular_faces
    nodes = np.where(np.random.default_rng(seed).random((len(nodes), 1)) < 0.5, nodes, nodes[:, ::-1])
    cells = pyvista.CellArray.from_regular_cells(np.arange(nodes.size).reshape(nodes.shape), deep=True)
    return pyvista.PolyData(surface.points[nodes.ravel()], **{"lines" if are_lines else "faces": cells})


def mesh_of(dataset, ndim=3, on_cells=False):
    return Mesh(dataset=dataset, axes=tuple(range(ndim)), on_cells=on_cells)


def past_a_cylinder(points, radius, speed, spin):
    """Potential flow along x with the circulation -2 pi radius speed spin: the velocity [N, 3] and the pressure [N]."""
    z = points[:, 0] + 1j * points[:, 1]
    velocity = np.conj(speed * (1 - radius**2 / z**2 + 1j * spin * radius / z))
    return np.column_stack([velocity.real, velocity.imag, 0 * z.real]), (speed**2 - np.abs(velocity) ** 2) / 2


def lift_of(radius, speed, spin):
    """By Kutta and Joukowski."""
    return 2 * np.pi * radius * speed**2 * spin


def write_cylinders(folder, cases=10, first=0, *, shapes=True, wall=False, solved=True):
    """With ``shapes``, the radius and the mesh vary and are no parameters. ``wall`` gives the cylinder a file."""
    results = {}
    for number in range(first, first + cases):
        random = np.random.default_rng(number)
        speed, spin, radius = random.uniform(1, 3), random.uniform(0.2, 1), random.uniform(0.7, 1.3) if shapes else 1
        around, case = 32 + 4 * (number % 3) * shapes, folder / f"case_{number}"
        case.mkdir(parents=True)
        files = {"volume.vtu": ring(radius, around)} | ({"wall.vtp": circle(radius, around)} if wall else {})
        for name, dataset in files.items():
            if solved:
                dataset.point_data["U"], dataset.point_data["p"] = past_a_cylinder(dataset.points, radius, speed, spin)
            dataset.save(case / name)
        (case / "parameters.json").write_text(json.dumps({"speed": speed, "spin": spin}))
        results[case.name] = {"radius": radius, "speed": speed, "spin": spin, "around": around}
    if solved:
        rows = [f"{case},{lift_of(own['radius'], own['speed'], own['spin'])}" for case, own in results.items()]
        (folder / "results.csv").write_text("\n".join(["case,lift", *rows]))
    return results


WITH_WALL = {"files": "volume.vtu", "regions": {"cylinder": {"files": "wall.vtp", "role": "wall"}}}
