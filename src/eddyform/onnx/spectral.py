"""A Fourier layer as products with sines and cosines, since ONNX has no complex numbers."""

import math

import torch
from torch import Tensor, nn

from eddyform.layers.convolutions import SpectralConvolution

Complex = tuple[Tensor, Tensor]


class RealSpectralConvolution(nn.Module):
    """Computes what ``layer`` does, on a grid of any size. That is cheap, as it transforms only the kept modes."""

    def __init__(self, layer: SpectralConvolution) -> None:
        super().__init__()
        self.layer, self._modes, self._ndim = layer, layer.modes[0], len(layer.modes)

    def forward(self, grid: Tensor, condition: Tensor | None) -> Tensor:
        """[B, dim, *shape] -> [B, dim, *shape]"""
        layer, corners = self.layer, range(2 ** (self._ndim - 1))
        waves = [self._waves(size, is_last=axis == self._ndim - 1) for axis, size in enumerate(grid.shape[2:])]
        spectrum = grid, torch.zeros_like(grid)
        for axis, (cosines, sines, _) in reversed(list(enumerate(waves, start=2))):
            spectrum = _along(spectrum, axis, (cosines, -sines))
        if layer.cond_emb is not None and condition is not None:
            pairs = layer.cond_emb(condition).reshape(1, 1, *layer.modes, len(corners), 2)
            spectrum = _product(spectrum, self._joined([pairs[..., number, :] for number in corners]))
        weights = self._joined([layer.get_parameter(f"weights{number + 1}") for number in corners])
        real, imaginary = _product((spectrum[0][0, :, None], spectrum[1][0, :, None]), weights)
        spectrum = real.sum(dim=0, keepdim=True), imaginary.sum(dim=0, keepdim=True)
        for axis, (cosines, sines, shares) in enumerate(waves, start=2):
            spectrum = _along(spectrum, axis, ((cosines * shares).T, (sines * shares).T))
        return spectrum[0]

    def _waves(self, size: int, *, is_last: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the cosines and the sines [size, modes], and each mode's weight [modes] in the inverse transform."""
        places, modes = torch.arange(size), torch.arange(self._modes)
        count = places.amax(dim=0) + 1
        if is_last:  # each of its modes also stands for the negative one, unless it is that itself
            shares = (2 * modes <= count).float() * torch.where((modes == 0) | (2 * modes == count), 1.0, 2.0)
        else:
            modes = torch.cat([modes, modes - self._modes])
            shares = ((modes < count // 2) & (modes >= -(count // 2))).float()
        phases = ((places[:, None] * modes) % count).float() * (2 * math.pi / count.float())
        return phases.cos(), phases.sin(), shares / count.float()

    def _joined(self, corners: list[Tensor]) -> Complex:
        """Join the spectrum's ``corners`` [a, b, *modes, 2], with the negative modes after the positive ones."""
        for axis in reversed(range(2, self._ndim + 1)):
            corners = [torch.cat(corners[first : first + 2], dim=axis) for first in range(0, len(corners), 2)]
        return corners[0][..., 0], corners[0][..., 1]


def _product(first: Complex, second: Complex) -> Complex:
    return first[0] * second[0] - first[1] * second[1], first[0] * second[1] + first[1] * second[0]


def _along(values: Complex, axis: int, matrix: Complex) -> Complex:
    real, imaginary = (part.movedim(axis, -1) for part in values)
    products = real @ matrix[0] - imaginary @ matrix[1], real @ matrix[1] + imaginary @ matrix[0]
    return products[0].movedim(-1, axis), products[1].movedim(-1, axis)
