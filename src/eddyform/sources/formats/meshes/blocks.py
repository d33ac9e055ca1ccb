"""The blocks of a file, such as parts, zones and patches, and how they make up a main region and further ones."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.snapshots.series import Part, is_bookkeeping, role_by_name
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import WarnOnce

_OF_A_STRUCTURE = re.compile(r"(?i:.*(mises|stress|strain(?![ _]?rate)).*|disp(lacement)?s?([ _]?[xyz])?)|S(\d\d)?")
_OF_A_FLOW = re.compile(r"(?i:.*(velocity|momentum|wall[ _]?shear|reynolds|mach).*|pressure)|p|p_rgh|U")
_ONLY_OF_A_STRUCTURE = re.compile(r"(?i:.*mises.*|disp)|S(\d\d)?")
_PROBED_CELLS = 256


@dataclass(frozen=True, eq=False)
class Block:
    """One pyvista dataset of a file.

    Attributes:
        part: Its role, if the file states that it is a boundary.
        faces_point_outwards: It is a patch of OpenFOAM, whose faces are wound so that they point out of the volume.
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
    """``main`` is the whole domain. If that has several blocks, each is also among the ``further`` regions."""

    main: Block
    further: dict[str, Block]


def leaves(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each dataset with points in a VTK object, after the names of the blocks that lead to it."""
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
    """Return the datasets of a VTK object, each under its name, or under its whole path if two share a name."""
    datasets = list(leaves(data))
    paths = defaultdict(set)
    for path, _ in datasets:
        paths[path[-1:]].add(path)
    # foamToVTK and ParaView keep the patches of OpenFOAM in a block beside that of the cells.
    patch_groups = {(*path[:-1], "boundary") for path, _ in datasets if path[-1:] in (("internal",), ("internalMesh",))}
    blocks = []
    for path, dataset in datasets:
        block = Block("/".join(path[-1:] if len(paths[path[-1:]]) == 1 else path) or None, dataset)
        blocks.append(block.as_foam_patch() if path[:-1] in patch_groups else block)
    return blocks


def as_regions(blocks: Sequence[Block], where: object, layout: Layout, warn: WarnOnce) -> Regions:
    """Make the domain of the blocks of the highest dimension and their shells. The other blocks are its boundaries."""
    pieces = defaultdict(list)
    for block in blocks:
        pieces[block.name, block.part].append(block)
    blocks = [replace(group[0], dataset=join_datasets([piece.dataset for piece in group])) for group in pieces.values()]
    inner = [block for block in blocks if block.part is None] or blocks
    dimension = max(block.dimension for block in inner)
    volumes = _with_shared_meshes_united([block for block in inner if block.dimension == dimension])
    solids = [block.dataset for block in volumes]
    shells = [block for block in inner if block.dimension < dimension and _is_shell(block.dataset, solids)]
    volumes += shells
    boundaries = [
        block for block in blocks if block not in inner or (block.dimension < dimension and block not in shells)
    ]
    further = {
        str(block.name): replace(block, part=block.part or Part(role_by_name(str(block.name)))) for block in boundaries
    }
    if len(volumes) == 1:
        return Regions(volumes[0], further)

    # A block without results, such as the surface that the mesh was made from, cannot stand for the domain.
    largest = max(volumes, key=lambda block: (bool(block.arrays), block.dataset.n_points))
    is_one_body = bool(shells) or _is_structure(largest.arrays)
    wanted = _fields_of(largest, layout) if is_one_body else largest.arrays
    domain: list[Block] = []
    for block in volumes:
        if is_one_body and _results_of(block.dataset) and not layout.part:
            _check_has_fields(block, wanted, largest, where)
        if not block.arrays >= wanted:
            warn.once(where, f"{block.name} lacks fields of {largest.name}, and is only a region of its own")
        elif twin := next((earlier for earlier in domain if _have_the_same_points(earlier, block)), None):
            warn.once(where, f"{block.name} has the same points as {twin.name}, and is only a region of its own")
        else:
            domain.append(block)
    main = domain[0] if len(domain) == 1 else Block(None, join_datasets([block.dataset for block in domain]))
    for block in volumes:
        if block is not main:
            # The blocks of a surface in space may be walls, inlets and the like.
            named = role_by_name(str(block.name)) if dimension < 3 else "boundary"
            further[str(block.name)] = replace(block, part=Part("volume" if named == "boundary" else named))
    return Regions(main, further)


def _fields_of(block: Block, layout: Layout) -> set[str]:
    """Return the results of a block that are to be read. A layout may name a vector whose components it has apart."""
    named = tuple(keys_of(layout.fields))
    arrays = {name: np.asarray(block.dataset[name]) for name in _results_of(block.dataset)}
    results = {name for name, values in arrays.items() if not is_bookkeeping(name, values.reshape(len(values), -1))}
    spelled_alike = {name for name in results if name.startswith(named)}
    return (results.intersection(named) or spelled_alike) if named else results


def _check_has_fields(block: Block, wanted: set[str], largest: Block, where: object) -> None:
    """Refuse to leave a part out of a body, whose peaks and means would then be wrong."""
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
    """Remove the arrays whose names match a pattern from ``blocks``, and return the blocks."""
    for block in blocks:
        for data in (block.dataset.point_data, block.dataset.cell_data, block.dataset.field_data):
            for name in filter(re.compile(names).fullmatch, list(data)):
                data.VTKObject.RemoveArray(name)
    return blocks


def join_datasets(datasets: Sequence[Any]) -> Any:
    """Join datasets, with the arrays that all of them have. Points merge where their global numbers agree."""
    if len(datasets) == 1:
        return datasets[0]
    from vtkmodules.vtkFiltersCore import vtkAppendFilter

    append = vtkAppendFilter()
    append.SetMergePoints(all(dataset.GetPointData().GetGlobalIds() is not None for dataset in datasets))
    has_doubles = any(dataset.points.dtype == np.float64 for dataset in datasets)
    append.SetOutputPointsPrecision(append.DOUBLE_PRECISION if has_doubles else append.DEFAULT_PRECISION)
    # Each result needs one precision in all datasets, since VTK would drop it otherwise.
    copies = [dataset.copy(deep=False) for dataset in datasets]
    all_data = [data for dataset in copies for data in (dataset.point_data, dataset.cell_data)]
    for name in set.intersection(*map(_results_of, datasets)):
        if len({dataset[name].dtype for dataset in copies}) > 1:
            for data in all_data:
                if name in data:
                    data[name] = np.array(data[name], dtype=np.float64)
    for dataset in copies:
        append.AddInputData(dataset)
    append.Update()
    whole = import_pyvista("Reading meshes").wrap(append.GetOutput())
    whole.GetFieldData().ShallowCopy(datasets[0].GetFieldData())
    return whole


def _with_shared_meshes_united(blocks: Sequence[Block]) -> list[Block]:
    """Unite the blocks that share a mesh, as FEniCS and others write the mesh again for each field."""
    united: list[Block] = []
    for block in blocks:
        for index, earlier in enumerate(united):
            if block.arrays != earlier.arrays and _have_the_same_points(block, earlier) and _agree(block, earlier):
                dataset = earlier.dataset.copy(deep=False)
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
    is_same_size = first.dataset.n_cells == second.dataset.n_cells
    return is_same_size and np.array_equal(first.dataset.points, second.dataset.points)


def _is_structure(arrays: Iterable[str]) -> bool:
    """Tell whether fields of these names are the stresses or the displacements of a body."""
    names = list(arrays)
    if any(map(_ONLY_OF_A_STRUCTURE.fullmatch, names)):
        return True
    return any(map(_OF_A_STRUCTURE.fullmatch, names)) and not any(map(_OF_A_FLOW.fullmatch, names))


def _is_shell(dataset: Any, solids: Sequence[Any]) -> bool:
    """Tell whether cells of a lower dimension than the ``solids`` are a shell or a beam, with results of their own."""
    names = {name for solid in solids for name in _results_of(solid)}
    shared = names & _results_of(dataset)
    if not dataset.n_cells or not dataset.GetMaxSpatialDimension():
        return False
    if _is_structure(names):
        has_results = bool(shared) or _is_structure(_results_of(dataset))
        return has_results and not (shared and all(_repeats_values(dataset, solids, name) for name in shared))
    return bool(shared) and not any(map(_OF_A_FLOW.fullmatch, names)) and _sticks_out(dataset, solids)


def _results_of(dataset: Any) -> set[str]:
    """Return the names of the arrays that are not labels."""
    return {name for data in (dataset.point_data, dataset.cell_data) for name in data if data[name].dtype.kind == "f"}


def _repeats_values(dataset: Any, solids: Sequence[Any], name: str) -> bool:
    """Tell whether a field has only values of the solids, as on a surface that was extracted from them."""
    of_solids = [np.ravel(solid[name]) for solid in solids if name in solid.array_names]
    return bool(np.isin(dataset[name], np.concatenate(of_solids)).all()) and not _sticks_out(dataset, solids)


def _sticks_out(dataset: Any, solids: Sequence[Any]) -> bool:
    probed = dataset.extract_cells(np.unique(np.linspace(0, dataset.n_cells - 1, _PROBED_CELLS).astype(int)))
    centres = np.asarray(probed.cell_centers().points)
    widths = np.array([np.ptp(cell.points, axis=0).max() for cell in probed.cell])
    nearest = [solid.find_closest_cell(centres, return_closest_point=True)[1] for solid in solids]
    distances = np.min([np.linalg.norm(np.atleast_2d(points) - centres, axis=1) for points in nearest], axis=0)
    return bool((distances > 0.25 * widths).any())
