"""Pack a folder of flows in UPT's layout as the bundled sample: python scripts/pack_sample.py FOLDER"""

import sys
from pathlib import Path

from eddyform.data.formats.sample_pack import BUNDLED_FLOWS, write_pack
from eddyform.data.formats.upt_folder import UptFolder

POINTS_PER_CASE = 2000  # 24 cases of 40 frames then stay below 12 MB

if __name__ == "__main__":
    write_pack(UptFolder(Path(sys.argv[1])), BUNDLED_FLOWS, POINTS_PER_CASE)
    print(f"{BUNDLED_FLOWS}: {BUNDLED_FLOWS.stat().st_size / 1e6:.1f} MB")
