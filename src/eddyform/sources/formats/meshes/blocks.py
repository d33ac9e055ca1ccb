"""The blocks of a file, such as parts, zones and patches, and how they make up a main region and further ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.snapshots.series import Part, role_by_name
from eddyform.sources.memory import Notices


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


def as_regions(blocks: Sequence[Block], where: object, notices: Notices) -> Regions:
    """The blocks of the highest dimension are the domain. The others are its boundaries."""
    pieces = defaultdict(list)
    for block in blocks:
        pieces[block.name, block.part].append(block)
    blocks = [replace(own[0], dataset=joined([piece.dataset for piece in own])) for own in pieces.values()]
    inner = [block for block in blocks if block.part is None] or blocks
    dimension = max(block.dimension for block in inner)
    volumes = _with_shared_meshes_united([block for block in inner if block.dimension == dimension])
    further = {
        str(block.name): replace(block, part=block.part or Part(role_by_name(str(block.name))))
        for block in blocks
        if not any(block is each for each in inner) or block.dimension < dimension
    }
    if len(volumes) == 1:
        return Regions(volumes[0], further)

    # A block without results, such as the surface that the mesh was made from, cannot stand for the domain.
    largest = max(volumes, key=lambda block: (bool(block.arrays), block.dataset.n_points))
    domain: list[Block] = []
    for block in volumes:
        if not block.arrays >= largest.arrays:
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
    for dataset in datasets:
        append.AddInputData(dataset)
    append.Update()
    whole = import_pyvista("Reading meshes").wrap(append.GetOutput())
    whole.GetFieldData().ShallowCopy(datasets[0].GetFieldData())
    return whole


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
