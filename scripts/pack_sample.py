"""Pack a folder of flows in UPT's layout as the bundled sample: python scripts/pack_sample.py FOLDER"""

import sys
from pathlib import Path

from eddyform.upt.flow_folder import FlowFolder
from eddyform.upt.sample_pack import BUNDLED_FLOWS, BUNDLED_OUTLINES, write_outlines, write_pack

POINTS_PER_CASE = 2000  # 24 cases of 40 frames then stay below 12 MB

if __name__ == "__main__":
    write_pack(FlowFolder(Path(sys.argv[1])), BUNDLED_FLOWS, POINTS_PER_CASE)
    write_outlines(FlowFolder(Path(sys.argv[1])), BUNDLED_OUTLINES)
    print(f"{BUNDLED_FLOWS}: {BUNDLED_FLOWS.stat().st_size / 1e6:.1f} MB")
