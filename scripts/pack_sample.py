"""Pack a folder of flows in UPT's layout as the bundled sample: python scripts/pack_sample.py FOLDER"""

import sys
from pathlib import Path

import torch

from eddyform.core.seeding import derive_generator
from eddyform.sources.source import Source
from eddyform.upt.flow_folder import FlowFolder
from eddyform.upt.sample_pack import BUNDLED_FLOWS, BUNDLED_OUTLINES

POINTS_PER_CASE = 2000  # 24 cases of 40 frames then stay below 12 MB


def write_outlines(source: Source, file: Path) -> None:
    cases = {case: [torch.from_numpy(line).float() for line in source.outlines(case) or ()] for case in source.cases}
    torch.save({"cases": cases}, file)


def write_pack(source: Source, file: Path, max_points: int) -> None:
    """Pack ``source`` with a seeded, uniform subset of each mesh, which keeps its grading."""
    cases = {}
    for case in source.cases:
        positions = source.positions(case)
        kept = torch.randperm(len(positions), generator=derive_generator("pack", case))[:max_points].sort().values
        frames = torch.stack([source.frame(case, step)[kept] for step in range(source.num_frames(case))])
        cases[case] = {"positions": positions[kept], "frames": frames, "parameters": source.parameters(case)}
    torch.save({"fields": list(source.channels), "cases": cases}, file)


if __name__ == "__main__":
    write_pack(FlowFolder(Path(sys.argv[1])), BUNDLED_FLOWS, POINTS_PER_CASE)
    write_outlines(FlowFolder(Path(sys.argv[1])), BUNDLED_OUTLINES)
    print(f"{BUNDLED_FLOWS}: {BUNDLED_FLOWS.stat().st_size / 1e6:.1f} MB")
