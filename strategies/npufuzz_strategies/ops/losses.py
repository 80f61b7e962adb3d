"""Losses."""

from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.ignore_index import draw_class_targets
from npufuzz_strategies.policy import Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def reductions(draw: Draw) -> str | None:
    return draw.choice(None, "mean", "sum", "none")


def _classification(draw: Draw) -> Call:
    """Scores for one sample, a batch, or a batch with up to three spatial dimensions."""
    if draw.flag():
        classes, batch = draw.size(least=1), draw.size()
    else:
        batch, classes = draw.size(), draw.size(least=1)
    match draw.choice("batch", "batch", "batch", "spatial", "spatial", "single"):
        case "single":
            scores, places = tensor(classes), []
        case "spatial":
            spatial = draw.shape(min_rank=1, max_rank=3, least=1)
            scores, places = tensor(batch, classes, *spatial), [batch, *spatial]
        case _:
            scores, places = tensor(batch, classes), [batch]
    target, ignore_index = draw_class_targets(draw, tuple(places), classes)
    weight = draw.maybe(tensor(classes, within=(0.125, 3), differentiable=False))
    return call(
        scores, target, weight=weight, ignore_index=ignore_index, reduction=reductions(draw)
    )


def _targets(input: torch.Tensor, target: torch.Tensor, **kwargs: Any) -> int:
    return 0 if kwargs.get("reduction") == "none" else target.numel()


def _targets_and_classes(input: torch.Tensor, target: torch.Tensor, **kwargs: Any) -> int:
    return _targets(input, target, **kwargs) + input.size(min(1, input.ndim - 1))


@op(F.nll_loss, policy=Policy(length=_targets), params="input target")
def nll_loss(draw: Draw) -> Call:
    return _classification(draw)


@op(
    F.cross_entropy,
    policy=Policy(length=_targets_and_classes, composite=True, logarithm=True),
    params="input target",
)
def cross_entropy(draw: Draw) -> Call:
    drawn = _classification(draw)
    (scores, target), options = drawn.args, dict(drawn.kwargs)
    if draw.choice(False, False, False, False, True):
        target = tensor(*scores.shape, within=(0, 1))
        options.pop("ignore_index", None)
    return call(scores, target, **options, label_smoothing=draw.maybe(0.125, 0.1, 0.5, 1.0))


@op(F.mse_loss, policy=Policy(length=_targets, composite=True), params="input target")
def mse_loss(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), tensor(*shape), reduction=reductions(draw))
