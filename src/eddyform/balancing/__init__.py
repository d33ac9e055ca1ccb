"""Weighing several losses by their gradients. These names are public, and need no trainer."""

from eddyform.balancing.balancer import Balancer
from eddyform.balancing.from_statistics import GradNorm, StatisticsBalancer
from eddyform.balancing.from_torchjd import TorchJd, capture_weights
from eddyform.balancing.representation import MgdaUb, SqrtScale
from eddyform.balancing.terms import gradient_statistics

__all__ = [
    "Balancer", "GradNorm", "MgdaUb", "SqrtScale", "StatisticsBalancer", "TorchJd", "capture_weights",
    "gradient_statistics",
]  # fmt: skip
