"""What a steady prediction obeys exactly, whatever the weights: superposition, clamps and definitions."""

import statistics
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.clamps import HELD
from eddyform.batch.natural_units import by_field, load_directions, parameters_of, scale_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.transfer import on_device_of
from eddyform.fields.definitions import defined
from eddyform.geometry.points import Points
from eddyform.layers.channel_names import name_axis

_ALIGNED = 0.7  # the cosine from which a vector or a tensor points the true way


def directions_in(spec: DataSpec, batch: Batch) -> Tensor:
    """Return [B, L] how much of the response to each load a sample has."""
    return load_directions(spec, parameters_of(spec, batch), batch.target.new_ones(len(batch)).double()).float()


class Superposition(nn.Module):
    """Adds up a region's responses to the loads. Each grows by a power law of the ``parameters``, which is learnt.

    One scale cannot suit them all: a beam's deflection falls with the cube of its height under one load, and with the
    cube of its width under another.
    """

    def __init__(self, spec: DataSpec, region: DataSpec, parameters: Sequence[str]) -> None:
        super().__init__()
        self._spec, self._growing_with = spec, [name for name in parameters if spec.ranges.get(name, (0,))[0] > 0]
        fields = region.grouped(region.fields)
        field_of = {channel: number for number, channels in enumerate(fields.values()) for channel in channels}
        self._field_numbers = [field_of[channel] for channel in region.fields]
        names = [
            f"{field} under {load} by {by}"
            for by in (*self._growing_with, 1)
            for load in spec.loads
            for field in fields
        ]
        self.exponents = nn.Parameter(torch.zeros(len(names)))  # flat, so that weight decay spares them
        name_axis(self, "exponents", 0, names)

    def forward(self, responses: Tensor, batch: Batch, points: Points) -> Tensor:
        """[N, L * C] -> [N, C]"""
        spec, directions = self._spec, directions_in(self._spec, batch)
        physical = parameters_of(spec, batch)
        ratios = [(physical[name] / statistics.fmean(spec.ranges[name])).clamp(min=1e-3) for name in self._growing_with]
        logarithms = torch.stack([*(ratio.log().float() for ratio in ratios), torch.ones_like(directions[:, 0])], dim=1)
        exponents = self.exponents.reshape(logarithms.shape[1], len(spec.loads), -1)
        gains = (logarithms[..., None, None] * exponents).sum(dim=1).exp()
        shares = (directions[..., None] * gains)[..., on_device_of(gains, self._field_numbers, torch.long)]
        return (responses.unflatten(1, (len(spec.loads), -1)) * shares[points.batch_index]).sum(dim=1)


def lawful(spec: DataSpec, batch: Batch, predictions: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return normalised ``predictions`` with zeros where they are held, and with defined fields from their sources."""
    obeying = dict(predictions)
    for name, region in {QUERIES: spec, **spec.regions}.items():
        if name not in predictions:
            continue
        points = batch.points(name)
        if HELD in points.fields:
            obeying[name] = obeying[name].masked_fill(points.fields[HELD], 0)  # Their mean is 0, so this is too.
        if region.definitions:
            ones = batch.target.new_ones(len(batch))
            scales = scale_factors(region.scales, region.fields, parameters_of(spec, batch), ones)
            obeying[name] = _with_defined_fields(region, obeying[name], (scales < 0)[points.batch_index])
    return obeying


def _with_defined_fields(spec: DataSpec, rows: Tensor, is_flipped: Tensor) -> Tensor:
    """A defined field has the scale of its source, so only the sign of that matters: where it ``is_flipped`` [N, C]."""
    signs = 1 - 2 * is_flipped.double()
    fields = by_field(spec, spec.normalizer.decode(rows.double()) * signs)
    means, deviations = on_device_of(signs, spec.normalizer.mean), on_device_of(signs, spec.normalizer.std)
    columns = list(rows.unbind(dim=1))
    for channel, (definition, source) in spec.definitions.items():
        place = spec.fields.index(channel)
        natural = defined(definition, fields[source]) * signs[:, place]
        columns[place] = ((natural - means[place]) / deviations[place]).to(rows.dtype)
    return torch.stack(columns, dim=1)


def without_misleading_gradients(spec: DataSpec, rows: Tensor, target: Tensor) -> Tensor:
    """Return ``rows`` [N, C], whose defined fields have a gradient only where their source points as in ``target``.

    A stress of the wrong sign has the right von Mises value, so the error of that would keep it there.
    """
    if not spec.definitions:
        return rows
    predicted, true = (by_field(spec, spec.normalizer.decode(values.detach().double())) for values in (rows, target))
    columns = list(rows.unbind(dim=1))
    for channel, (_, source) in spec.definitions.items():
        place = spec.fields.index(channel)
        lengths = predicted[source].norm(dim=1) * true[source].norm(dim=1)
        is_aligned = (predicted[source] * true[source]).sum(dim=1) >= _ALIGNED * lengths
        columns[place] = torch.where(is_aligned, columns[place], columns[place].detach())
    return torch.stack(columns, dim=1)
