"""A file that holds one tensor."""

from pathlib import Path

import torch
from torch import Tensor

from eddyform.core.errors import DataError


def load_tensor(path: Path) -> Tensor:
    try:
        return torch.as_tensor(torch.load(path, map_location="cpu", weights_only=True))
    except FileNotFoundError:
        raise DataError(f"{path} is missing. Restore it, or move the case away.") from None
    except Exception as error:  # a damaged archive can fail anywhere in torch or pickle
        cause = f"{type(error).__name__}: {str(error).partition('.')[0][:100]}"
        raise DataError(f"{path} is not a readable tensor ({cause}). Copy it again.") from error
