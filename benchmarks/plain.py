"""The plain baseline: how UPT computes, written without tricks and without handicaps. It loads eddyform's weights."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from kappamodules.layers import ContinuousSincosEmbed, LinearProjection
from kappamodules.transformer import DitBlock, DitPerceiverBlock, DitPerceiverPoolingBlock
from scipy.spatial import KDTree
from torch import Tensor, nn

Node = Mapping[str, Any]


def _mlp(widths: Sequence[int], layer: type[nn.Module] = nn.Linear) -> nn.Sequential:
    return nn.Sequential(*[each for a, b in pairwise(widths) for each in (layer(a, b), nn.GELU())][:-1])


def _blocks(dim: int, heads: int, depth: int, cond_dim: int) -> nn.ModuleList:
    return nn.ModuleList(DitBlock(dim=dim, num_heads=heads, cond_dim=cond_dim) for _ in range(depth))


def _through(blocks: nn.Module, tokens: Tensor, condition: Tensor) -> Tensor:
    for block in blocks.children():
        tokens = block(tokens, cond=condition)
    return tokens


def log_clamp(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def supernode_edges(pos: Tensor, supernodes: Tensor, radius: float, cap: int) -> Tensor:
    """[E, 2] (supernode, neighbour) of one sample: the graph of all points, from a k-d tree, then filtered."""
    neighbours = torch.from_numpy(
        KDTree(pos.numpy()).query(pos.numpy(), cap, distance_upper_bound=radius, workers=-1)[1]
    )
    edges = torch.stack([torch.arange(len(pos)).repeat_interleave(cap), neighbours.flatten()], dim=1)
    is_supernode = torch.zeros(len(pos), dtype=torch.bool).index_fill_(0, supernodes, True)
    return edges[(edges[:, 1] < len(pos)) & is_supernode[edges[:, 0]]]


class PlainUpt(nn.Module):
    """``model`` is the resolved node of one of the paper's UPTs, for flows or for particles."""

    def __init__(self, model: Node, *, inputs: int, outputs: int, timesteps: int) -> None:
        super().__init__()
        cond, enc, latent, dec = (
            model[part].get("kwargs", {}) | model[part] for part in ("conditioner", "encoder", "latent", "decoder")
        )
        dim, width, self._for_flows = cond["dim"], enc["gnn_dim"], "velocity" in cond["kind"]
        wide = 4 * dim
        self.conditioner = nn.ModuleDict({"timestep_mlp": _mlp([dim, wide, wide]).append(nn.GELU())})
        self.conditioner.register_buffer("timestep_embed", torch.zeros(timesteps, dim))
        pooling = {"input_proj": _mlp([inputs, *[width] * 3]), "pos_embed": ContinuousSincosEmbed(width, 2)}
        self.encoder = nn.ModuleDict(
            {
                "mesh_embed": nn.ModuleDict(pooling | {"message": _mlp([2 * width, 2 * width, width, width])}),
                "enc_proj": LinearProjection(width, enc["enc_dim"]),
                "blocks": _blocks(enc["enc_dim"], enc["enc_num_attn_heads"], enc["enc_depth"], wide),
                "perc_proj": LinearProjection(enc["enc_dim"], dim),
                "perceiver": DitPerceiverPoolingBlock(
                    dim, enc["perc_num_attn_heads"], enc["num_latent_tokens"], perceiver_kwargs={"cond_dim": wide}
                ),
            }
        )
        blocks = _blocks(dim, latent["num_attn_heads"], latent["depth"], wide)
        self.latent = nn.ModuleDict({"input_proj": LinearProjection(dim, dim), "blocks": blocks})
        width, heads = dec.get("perc_dim", dim), dec.get("perc_num_attn_heads", dec["num_attn_heads"])
        self.decoder = nn.ModuleDict(
            {
                "pos_embed": ContinuousSincosEmbed(width, 2),
                "query_mlp": _mlp(
                    [width, 4 * width, 4 * width, width], LinearProjection if self._for_flows else nn.Linear
                ),
                "perceiver": DitPerceiverBlock(dim=width, num_heads=heads, cond_dim=wide),
                "pred": LinearProjection(width, outputs),
            }
        )
        if self._for_flows:
            self.conditioner["velocity_embed"] = ContinuousSincosEmbed(dim, 1)
            self.conditioner["velocity_mlp"] = _mlp([dim, wide, wide]).append(nn.GELU())
            self.decoder["input_proj"] = LinearProjection(dim, dim)
            self.decoder["blocks"] = _blocks(dim, dec["num_attn_heads"], dec["depth"], wide)
            self.decoder["perc_proj"] = LinearProjection(dim, width)
            self.decoder["norm"] = nn.LayerNorm(width, eps=1e-6)
        else:
            self.decoder["proj"] = LinearProjection(dim, width)

    def condition(self, timestep: Tensor, velocity: Tensor | None = None) -> Tensor:
        part = self.conditioner
        condition = part["timestep_mlp"](part.get_buffer("timestep_embed")[timestep])
        if velocity is None:
            return condition
        return condition + part["velocity_mlp"](part["velocity_embed"](velocity[:, None]))

    def encode(self, values: Tensor, pos: Tensor, edges: Tensor, condition: Tensor) -> Tensor:
        """The points of all samples in a row, with ``edges`` ascending by supernode."""
        part, pool = self.encoder, self.encoder["mesh_embed"].get_submodule
        features = pool("input_proj")(values) + pool("pos_embed")(pos)
        messages = pool("message")(torch.cat([features[edges[:, 1]], features[edges[:, 0]]], dim=1))
        _, receivers, degrees = edges[:, 0].unique_consecutive(return_inverse=True, return_counts=True)
        tokens = messages.new_zeros(len(degrees), messages.shape[1])
        tokens = tokens.scatter_add_(0, receivers[:, None].expand_as(messages), messages) / degrees[:, None]
        tokens = _through(part["blocks"], part["enc_proj"](tokens.unflatten(0, (len(condition), -1))), condition)
        return part["perceiver"](part["perc_proj"](tokens), cond=condition)

    def process(self, tokens: Tensor, condition: Tensor) -> Tensor:
        return _through(self.latent["blocks"], self.latent["input_proj"](tokens), condition)

    def decode(self, tokens: Tensor, pos: Tensor, condition: Tensor) -> Tensor:
        """``pos`` is [B, Q, 2]."""
        part = self.decoder
        queries = part["query_mlp"](part["pos_embed"](pos))
        if not self._for_flows:
            return part["pred"](part["perceiver"](queries, part["proj"](tokens), cond=condition))
        tokens = part["perc_proj"](_through(part["blocks"], part["input_proj"](tokens), condition))
        return log_clamp(part["pred"](part["norm"](part["perceiver"](queries, tokens, cond=condition))))

    def rollout(self, tokens: Tensor, pos: Tensor, velocity: Tensor, steps: int) -> Iterator[Tensor]:
        for step in range(steps):
            condition = self.condition(torch.full(velocity.shape, step), velocity)
            tokens = self.process(tokens, condition)
            yield self.decode(tokens, pos, condition)


class PlainFlows:
    """One case in UPT's layout, with one file read for each frame."""

    def __init__(self, case: Path, mean: Sequence[float], std: Sequence[float]) -> None:
        self._case, self._mean, self._std = case, torch.tensor(mean)[:, None], torch.tensor(std)[:, None]

    def step(self, timestep: int, inputs: int, queries: int, supernodes: int) -> dict[str, Tensor]:
        sample, pos, seen = self._start(inputs, supernodes)
        asked = torch.randperm(len(pos))[:queries]
        values = torch.cat([self._frame(max(step, 0))[seen] for step in (timestep - 1, timestep)], dim=1)
        return sample | {"values": values, "queries": pos[asked], "target": self._frame(timestep + 1)[asked]}

    def trajectory(self, frames: int, inputs: int, supernodes: int) -> dict[str, Tensor]:
        sample, _, seen = self._start(inputs, supernodes)
        return sample | {"values": torch.stack([self._frame(step)[seen] for step in range(frames)], dim=2)}

    def _start(self, inputs: int, supernodes: int) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        pos = (torch.stack([self._load("y"), self._load("x")], dim=1).float() + 0.5) * 200
        seen, velocity = torch.randperm(len(pos))[:inputs], (self._load("U_init").float() - 0.01) * 4000
        return {"pos": pos[seen], "velocity": velocity, "supernodes": torch.randperm(inputs)[:supernodes]}, pos, seen

    def _frame(self, step: int) -> Tensor:
        return log_clamp(self._load(f"{step:08d}_mesh").sub_(self._mean).div_(self._std).float()).T

    def _load(self, name: str) -> Tensor:
        return torch.load(self._case / f"{name}.th", weights_only=True)


def joined_edges(clouds: Sequence[Tensor], supernodes: Sequence[Tensor], radius: float, cap: int) -> Tensor:
    """The edges of several samples, as rows of their points in a row."""
    edges, first = [], 0
    for pos, chosen in zip(clouds, supernodes, strict=True):
        edges.append(supernode_edges(pos, chosen, radius, cap) + first)
        first += len(pos)
    return torch.cat(edges)
