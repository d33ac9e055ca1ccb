"""What latent vectors know about their case, and how little they depend on the mesh they were sampled from."""

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

_CHUNK = 1024


def neighbour_votes(queries: Tensor, references: Tensor, classes: Tensor, k: int, temperature: float) -> Tensor:
    """Return each class's share [N, classes] of the votes of the ``references``, whose ``classes`` are [N].

    ``queries`` and ``references`` are unit vectors [N, d]. Query i is a view of reference i, which does not vote on it.
    """
    shares = []
    for rows in torch.arange(len(queries)).split(_CHUNK):
        similarity = (queries[rows] @ references.T).scatter_(1, rows[:, None], -torch.inf)
        nearest, voters = similarity.topk(min(k, len(references) - 1), dim=1)
        votes = queries.new_zeros(len(rows), int(classes.max()) + 1)
        shares.append(votes.scatter_add_(1, classes[voters], (nearest / temperature).softmax(dim=1)))
    return torch.cat(shares)


def probe_scores(latents: Tensor, classes: Tensor, k: int, temperature: float) -> dict[str, float]:
    """Score ``latents`` [N, V, d], which are V >= 2 views of each of N >= 2 samples of the ``classes`` [N]."""
    latents = latents.double()
    first_view = latents[:, 0]
    standardised = (latents - first_view.mean(dim=0)) / first_view.std(dim=0).clamp(min=1e-12)
    views = rearrange(functional.normalize(standardised, dim=2), "n v d -> v n d")
    share, guess = neighbour_votes(views[0], views[0], classes, k, temperature).max(dim=1)
    second_share, second_guess = neighbour_votes(views[1], views[0], classes, k, temperature).max(dim=1)
    centres = functional.normalize(latents.mean(dim=1), dim=1)
    within = (functional.normalize(latents, dim=2) * centres[:, None]).sum(dim=2).mean()
    between = (centres.sum(dim=0).square().sum() - len(centres)) / (len(centres) * (len(centres) - 1))
    return {
        "knn_accuracy": float((guess == classes).double().mean()),
        "invariance": float(within),
        "relative_invariance": float(within / between),
        "agreement": float(((share * second_share).sqrt() * (guess == second_guess)).mean()),
    }
