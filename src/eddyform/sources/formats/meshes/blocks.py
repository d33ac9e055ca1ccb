"""The blocks of a file, such as parts, zones and patches, and how they make up a main region and further ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.meshes.shells import is_shell, is_structure, results_of
from eddyform.sources.formats.snapshots.bookkeeping import is_bookkeeping
from eddyform.sources.formats.snapshots.series import Part, role_by_name
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import WarnOnce


@dataclass(frozen=True)
class Block:
    """One pyvista dataset of a file.

    Attributes:
        part: Is set where the file states that it is a boundary, and which.
        faces_point_outwards: It is a patch of OpenFOAM, whose faces wind about the way out of the volume.
    """

    name: str | None
    dataset: Any
    part: Part | None = None
    faces_point_outwards: bool = False

    def as_foam_patch(self) -> "Block":
        return replace(self, part=Part(role_by_name(str(self.name).rpartition("/")[2])), faces_point_outwards=True)

    @property
    def dimension(self) -> int:
        return int(self.dataset.GetMaxSpatialDimension()) if self.dataset.n_cells else 0

    @property
    def arrays(self) -> set[str]:
        return {*self.dataset.point_data, *self.dataset.cell_data}


@dataclass(frozen=True)
class Regions:
    """``main`` is the whole domain. Where that has several blocks, each is also among the ``further`` regions."""

    main: Block
    further: dict[str, Block]


def leaves(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each dataset with points in a VTK object, after the names of the blocks that lead to it."""
    if data is None:
        return
    if data.IsA("vtkDataSet"):
        if data.GetNumberOfPoints():
            yield path, import_pyvista("Reading meshes").wrap(data)
    elif data.IsA("vtkPartitionedDataSet"):  # the pieces of one block, from the ranks of a parallel run
        for index in range(data.GetNumberOfPartitions()):
            yield from leaves(data.GetPartitionAsDataObject(index), path)
    elif data.IsA("vtkMultiBlockDataSet") or data.IsA("vtkPartitionedDataSetCollection"):
        is_tree = data.IsA("vtkMultiBlockDataSet")
        for index in range(data.GetNumberOfBlocks() if is_tree else data.GetNumberOfPartitionedDataSets()):
            name = data.GetMetaData(index).Get(data.NAME()) if data.HasMetaData(index) else None
            child = data.GetBlock(index) if is_tree else data.GetPartitionedDataSet(index)
            yield from leaves(child, (*path, " ".join(str(name or "").split()) or f"block_{index}"))
    else:
        raise ValueError(f"it holds a {data.GetClassName()}; export that as an unstructured grid")


def named_blocks(data: Any) -> list[Block]:
    """The datasets of a VTK object, each under its own name, or under its whole path where two would share that."""
    found = list(leaves(data))
    paths = defaultdict(set)
    for path, _ in found:
        paths[path[-1:]].add(path)
    # foamToVTK and ParaView keep the patches of OpenFOAM in a block beside that of the cells.
    patch_groups = {(*path[:-1], "boundary") for path, _ in found if path[-1:] in (("internal",), ("internalMesh",))}
    blocks = []
    for path, dataset in found:
        block = Block("/".join(path[-1:] if len(paths[path[-1:]]) == 1 else path) or None, dataset)
        blocks.append(block.as_foam_patch() if path[:-1] in patch_groups else block)
    return blocks


def as_regions(blocks: Sequence[Block], where: object, layout: Layout, notices: WarnOnce) -> Regions:
    """Makes the domain of the blocks of the highest dimension and their shells. The others are its boundaries."""
    pieces = defaultdict(list)
    for block in blocks:
        pieces[block.name, block.part].append(block)
    blocks = [replace(own[0], dataset=joined([piece.dataset for piece in own])) for own in pieces.values()]
    inner = [block for block in blocks if block.part is None] or blocks
    dimension = max(block.dimension for block in inner)
    volumes = _with_shared_meshes_united([block for block in inner if block.dimension == dimension])
    solids = [block.dataset for block in volumes]
    shells = [block for block in inner if block.dimension < dimension and is_shell(block.dataset, solids)]
    volumes += shells
    further = {
        str(block.name): replace(block, part=block.part or Part(role_by_name(str(block.name))))
        for block in blocks
        if not any(block is each for each in inner)
        or (block.dimension < dimension and not any(block is shell for shell in shells))
    }
    if len(volumes) == 1:
        return Regions(volumes[0], further)

    # A block without results, such as the surface that the mesh was made from, cannot stand for the domain.
    largest = max(volumes, key=lambda block: (bool(block.arrays), block.dataset.n_points))
    is_one_body = bool(shells) or is_structure(largest.arrays)
    wanted = _fields_of(largest, layout) if is_one_body else largest.arrays
    domain: list[Block] = []
    for block in volumes:
        if is_one_body and results_of(block.dataset) and not layout.part:
            _check_has_fields(block, wanted, largest, where)
        if not block.arrays >= wanted:
            notices.once(where, f"{block.name} lacks fields of {largest.name}, and is only a region of its own")
        elif twin := next((each for each in domain if _have_the_same_points(each, block)), None):
            notices.once(where, f"{block.name} has the same points as {twin.name}, and is only a region of its own")
        else:
            domain.append(block)
    main = domain[0] if len(domain) == 1 else Block(None, joined([block.dataset for block in domain]))
    for block in volumes:
        if block is not main:
            # The blocks of a surface in space may be walls, inlets and the like.
            named = role_by_name(str(block.name)) if dimension < 3 else "boundary"
            further[str(block.name)] = replace(block, part=Part("volume" if named == "boundary" else named))
    return Regions(main, further)


def _fields_of(block: Block, layout: Layout) -> set[str]:
    """Gives the results of a block that are to be read. A layout may name a vector whose components it has apart."""
    named = tuple(keys_of(layout.fields))
    results = {name for name in results_of(block.dataset) if not is_bookkeeping(name, _columns(block.dataset[name]))}
    spelled_alike = {name for name in results if name.startswith(named)}
    return (results.intersection(named) or spelled_alike) if named else results


def _columns(values: np.ndarray) -> np.ndarray:
    return np.asarray(values).reshape(len(values), -1)


def _check_has_fields(block: Block, wanted: set[str], largest: Block, where: object) -> None:
    """Refuses to leave a part out of a body, whose peaks and means would then be wrong."""
    on_points = set(block.dataset.point_data) & set(largest.dataset.point_data)
    on_cells = set(block.dataset.cell_data) & set(largest.dataset.cell_data)
    shared = sorted(wanted & (on_points | on_cells))
    if lacking := sorted(wanted.difference(shared)):
        place = "points" if lacking[0] in largest.dataset.point_data else "cells"
        problem = f"{block.name} is a part of the body, but lacks the field {lacking[0]} on the {place}"
        problem += f", which {largest.name} has"
        together = f"Read what they share with layout: {{fields: [{', '.join(shared)}]}}, or" if shared else "Read"
        raise DataError(f"{where}: {problem}. {together} one of them alone with layout: {{part: {largest.name}}}.")


def remove_arrays(blocks: list[Block], names: str) -> list[Block]:
    """Takes the arrays whose names match a pattern out of ``blocks``, which it returns."""
    for block in blocks:
        for data in (block.dataset.point_data, block.dataset.cell_data, block.dataset.field_data):
            for name in [name for name in data if re.fullmatch(names, name)]:
                data.VTKObject.RemoveArray(name)
    return blocks


def joined(datasets: Sequence[Any]) -> Any:
    """One dataset with the arrays that all of these have. Points become one where their global numbers agree."""
    if len(datasets) == 1:
        return datasets[0]
    from vtkmodules.vtkFiltersCore import vtkAppendFilter

    append = vtkAppendFilter()
    append.SetMergePoints(all(each.GetPointData().GetGlobalIds() is not None for each in datasets))
    append.SetOutputPointsPrecision(append.DOUBLE_PRECISION if _has_doubles(datasets) else append.DEFAULT_PRECISION)
    for dataset in _with_arrays_alike(datasets):
        append.AddInputData(dataset)
    append.Update()
    whole = import_pyvista("Reading meshes").wrap(append.GetOutput())
    whole.GetFieldData().ShallowCopy(datasets[0].GetFieldData())
    return whole


def _with_arrays_alike(datasets: Sequence[Any]) -> list[Any]:
    """Gives each result one precision in all datasets, since VTK would drop it otherwise."""
    alike = [dataset.copy(deep=False) for dataset in datasets]
    for name in set.intersection(*map(results_of, datasets)):
        if len({dataset[name].dtype for dataset in alike}) > 1:
            for data in (data for each in alike for data in (each.point_data, each.cell_data) if name in data):
                data[name] = np.array(data[name], dtype=np.float64)
    return alike


def _has_doubles(datasets: Sequence[Any]) -> bool:
    return any(each.points.dtype == np.float64 for each in datasets)


def _with_shared_meshes_united(blocks: Sequence[Block]) -> list[Block]:
    """FEniCS and others write the mesh again for each field. Such blocks are one, with all of the fields."""
    united: list[Block] = []
    for block in blocks:
        for index, other in enumerate(united):
            if block.arrays != other.arrays and _have_the_same_points(block, other) and _agree(block, other):
                dataset = other.dataset.copy(deep=False)
                dataset.point_data.update(block.dataset.point_data)
                dataset.cell_data.update(block.dataset.cell_data)
                united[index] = Block(None, dataset)
                break
        else:
            united.append(block)
    return united


def _agree(first: Block, second: Block) -> bool:
    return all(np.array_equal(first.dataset[name], second.dataset[name]) for name in first.arrays & second.arrays)


def _have_the_same_points(first: Block, second: Block) -> bool:
    return first.dataset.n_cells == second.dataset.n_cells and np.array_equal(
        first.dataset.points, second.dataset.points
    )
