"""Losses over classes."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, indices, tensor
from npufuzz_strategies.spec.ignore_index import DEFAULT_IGNORE_INDEX, draw_class_targets
from npufuzz_strategies.spec.policy import Policy

op = family("losses", params="input target")


def reductions(draw: Draw) -> str | None:
    return draw.choice(None, "mean", "sum", "none")


def _class_weights(draw: Draw, *shape: int) -> Operand | None:
    if not draw.flag():
        return None
    weight = tensor(*shape, within=(0.125, 3), differentiable=False)
    if draw.choice(False, False, False, False, True):
        return replace(weight, planted=((draw.choice(0, math.prod(shape) - 1), 0.0),))
    return weight


def _as_bytes(draw: Draw, target: Operand, classes: int) -> Operand:
    """Without spatial dimensions, the kernels also take targets in uint8."""
    listed = (*(target.values or ()), *(value for _, value in target.planted), classes)
    fits = len(target.shape) < 2 and all(0 <= value.real < 256 for value in listed)
    if fits and draw.integer(0, 9) == 9:
        return replace(target, dtype="uint8", narrowable=False)
    return target


def _classification(draw: Draw) -> Call:
    """Scores for one sample, a batch, or a batch with up to three spatial dimensions."""
    if draw.flag():
        classes, batch = draw.size(least=1, role="classes"), draw.size(role="tokens")
    else:
        batch, classes = draw.size(role="batch"), draw.size(least=1)
    match draw.choice("batch", "batch", "batch", "spatial", "spatial", "single"):
        case "single":
            scores, places = tensor(classes), draw.choice([], [], [1])
        case "spatial":
            spatial = draw.shape(min_rank=1, max_rank=3, least=draw.choice(1, 1, 1, 0))
            scores, places = tensor(batch, classes, *spatial), [batch, *spatial]
        case _:
            scores, places = tensor(batch, classes), [batch]
    target, ignore_index = draw_class_targets(draw, tuple(places), classes)
    target, weight = _as_bytes(draw, target, classes), _class_weights(draw, classes)
    return call(
        scores, target, weight=weight, ignore_index=ignore_index, reduction=reductions(draw)
    )


def _targets(input: torch.Tensor, target: torch.Tensor, **kwargs: Any) -> int:
    return 0 if kwargs.get("reduction") == "none" else target.numel()


def _targets_and_classes(input: torch.Tensor, target: torch.Tensor, **kwargs: Any) -> int:
    return _targets(input, target, **kwargs) + input.size(min(1, input.ndim - 1))


def _weightless_special(input: torch.Tensor, target: torch.Tensor, **kwargs: Any) -> bool:
    """A kernel may skip a class whose weight is 0, or multiply a NaN or infinity by it."""
    return "weight" in kwargs and not kwargs["weight"].all() and not input.isfinite().all()


@op(
    F.nll_loss,
    policy=Policy(length=_targets, undefined=_weightless_special, wide_total=True),
    common=True,
)
def nll_loss(draw: Draw) -> Call:
    return _classification(draw)


@op(
    F.cross_entropy,
    policy=Policy(
        length=_targets_and_classes, composite=True, logarithm=True, undefined=_weightless_special
    ),
    common=True,
)
def cross_entropy(draw: Draw) -> Call:
    drawn = _classification(draw)
    (scores, target), options = drawn.args, dict(drawn.kwargs)
    if draw.choice(False, False, False, False, True):
        target = tensor(*scores.shape, within=(0, 1))
        options.pop("ignore_index", None)
    return call(scores, target, **options, label_smoothing=draw.maybe(0.125, 0.1, 0.5, 1.0))


def _nll_gradient(draw: Draw, scores: Shape, places: Shape, classes: int) -> Call:
    """The kernels count the elements of weights and totals, and take them in any shape."""
    target, ignore_index = draw_class_targets(draw, places, classes)
    reduction = draw.choice(1, 2, 0)
    upstream = places if reduction == 0 and len(scores) > 1 else draw.choice((), (), (1,))
    total = tensor(*draw.choice((), (), (1,), (1, 1)), within=(0.25, 40), differentiable=False)
    if target.values is not None and draw.flag():
        total = replace(total, within=None, values=(0.0,))
    layout = draw.choice((classes,), (classes,), (classes,), (1, classes), (classes, 1))
    return Call(
        (
            tensor(*upstream),
            tensor(*scores, differentiable=False),
            _as_bytes(draw, target, classes),
        ),
        {
            "weight": _class_weights(draw, *layout),
            "reduction": reduction,
            "ignore_index": DEFAULT_IGNORE_INDEX if ignore_index is None else ignore_index,
            "total_weight": total,
        },
    )


def _spreads_special(grad_output: torch.Tensor, *tensors: Any, **options: Any) -> bool:
    """A kernel may write to the targets alone, or multiply a one-hot mask by its gradient."""
    return not grad_output.isfinite().all()


_NLL_GRADIENT = Policy(composite=True, undefined=_spreads_special)
_GRADIENT_PARAMS = "grad_output input target"


@op(torch.ops.aten.nll_loss_backward, policy=_NLL_GRADIENT, params=_GRADIENT_PARAMS, backward=False)
def nll_loss_backward(draw: Draw) -> Call:
    if draw.choice(True, True, False):
        batch, classes = draw.shape(min_rank=2, max_rank=2)
        return _nll_gradient(draw, (batch, classes or 1), (batch,), classes or 1)
    # One sample may come with a target for each class, of which the first counts.
    classes = draw.size(least=1)
    return _nll_gradient(draw, (classes,), draw.choice((), (classes,)), classes)


def nll_loss2d_backward(
    grad_output: torch.Tensor, input: torch.Tensor, target: torch.Tensor, **options: Any
) -> Any:
    # The result takes the input's strides, and the kernel rejects any but contiguous ones.
    return torch.ops.aten.nll_loss2d_backward(grad_output, input.contiguous(), target, **options)


@op(nll_loss2d_backward, policy=_NLL_GRADIENT, params=_GRADIENT_PARAMS, backward=False)
def _nll_loss2d_backward(draw: Draw) -> Call:
    batch, classes, *image = draw.shape(min_rank=4, max_rank=4)
    return _nll_gradient(draw, (batch, classes or 1, *image), (batch, *image), classes or 1)


def _on_the_margin(input: torch.Tensor, target: torch.Tensor, **options: Any) -> bool:
    scores = torch.atleast_2d(input)
    gaps = scores - scores.gather(1, target.reshape(-1, 1))
    return bool(((gaps + options.get("margin", 1)).abs() < 1e-6 * (1 + scores.abs())).any())


def _margin_error(e: float, input: torch.Tensor, target: torch.Tensor, **options: Any) -> float:
    """A kernel may add the target's own term, which is the margin, and then take it off."""
    weights = options.get("weight", torch.ones(1)).abs().max()
    rows = target.numel() if options.get("reduction") == "sum" else 1
    return float(2 * e * rows * weights * abs(options.get("margin", 1)) ** options.get("p", 1))


@op(
    F.multi_margin_loss,
    policy=Policy(
        length=_targets_and_classes,
        composite=True,
        term=_margin_error,
        ambiguous_gradient=_on_the_margin,
        # Kernels take a NaN to be either inside the margin or outside it.
        undefined=lambda input, target, **options: not input.isfinite().all(),
    ),
    dtypes=("float32", "float64"),
)
def multi_margin_loss(draw: Draw) -> Call:
    # The CPU reduces an empty batch to uninitialised memory.
    *batch, classes = draw.shape(min_rank=1, max_rank=2, least=1)
    return call(
        tensor(*batch, classes),
        indices(*(batch or draw.choice([], [1])), below=classes),
        p=draw.maybe(2),
        margin=draw.maybe(0.0, 0.5, 2.5, -1.0),
        weight=_class_weights(draw, classes),
        reduction=reductions(draw),
    )


def _on_any_margin(input: torch.Tensor, target: torch.Tensor, **options: Any) -> bool:
    gaps = input.unsqueeze(-1) - input.unsqueeze(-2)
    return bool(((gaps - 1).abs() < 1e-6 * (1 + input.abs().unsqueeze(-1))).any())


@op(
    F.multilabel_margin_loss,
    policy=Policy(
        length=lambda input, target, **options: input.size(-1) ** 2 + len(input),
        composite=True,
        ambiguous_gradient=_on_any_margin,
        undefined=lambda input, target, **options: not input.isfinite().all(),
    ),
    dtypes=("float32", "float64"),
    aten="multilabel_margin_loss_forward",
)
def multilabel_margin_loss(draw: Draw) -> Call:
    # Each sample has literal labels, and the work grows with the square of the classes.
    classes = draw.size(least=1, most=65)
    batch = (draw.size(least=1, most=33),) if draw.choice(True, True, False) else ()
    random, labels = draw.random(), list[int]()
    for _ in range(math.prod(batch)):
        # The first -1 ends a sample's labels, whatever follows it.
        row, end = random.sample(range(classes), classes), random.randint(0, classes)
        labels += [*row[:end], -1, *(random.choice((-1, each)) for each in row[end:])][:classes]
    target = tensor(*batch, classes, dtype="int64", values=tuple(labels))
    return call(tensor(*batch, classes), target, reduction=reductions(draw))


def ctc_loss(scores: torch.Tensor, target: torch.Tensor, **options: Any) -> torch.Tensor:
    # The kernels' gradient is right only after that of a log_softmax.
    # The CPU reads out of bounds when concatenated labels are strided.
    return F.ctc_loss(scores.log_softmax(-1), target.contiguous(), **options)


def _path_error(e: float, name: str, scores: torch.Tensor, *rest: Any, **options: Any) -> float:
    """Each step rounds a running logarithm, which the gradient exponentiates."""
    worst = -float(scores.log_softmax(-1).amin(-1).sum(0).min())
    return 2 * e * (1 + worst) * math.sqrt(len(scores))


@op(
    ctc_loss,
    policy=Policy(
        length=lambda scores, target, **options: scores.numel() // scores.size(-1),
        composite=True,
        logarithm=True,
        gradient_term=_path_error,
        # A target that no path produces has an infinite loss, and no gradient.
        ambiguous_gradient=lambda *args, **options: ctc_loss(*args, **options).isinf().any(),
    ),
    dtypes=("float32", "float64"),
    aten="_ctc_loss",
)
def _ctc_loss(draw: Draw) -> Call:
    # Each sample has literal lengths.
    batch, longest = draw.size(least=1, most=257), draw.size(least=1, most=257)
    steps, classes = longest + draw.size(), 1 + draw.size(least=1)
    random, last_is_blank = draw.random(), draw.flag()
    inputs = tuple(random.choice((steps, random.randint(1, steps))) for _ in range(batch))
    targets = tuple(random.choice((longest, random.randint(0, longest))) for _ in range(batch))
    # The CPU crashes on an empty tensor of labels.
    layout = (sum(targets),) if any(targets) and draw.flag() else (batch, longest)
    labels = indices(*layout, below=classes - last_is_blank, least=1 - last_is_blank)
    return call(
        tensor(steps, batch, classes, within=draw.choice((-4, 4), (-4, 4), (-20, 20))),
        # The CPU does not check labels, so none may be out of range.
        replace(labels, index=False, dtype=draw.choice("int64", "int32")),
        input_lengths=inputs,
        target_lengths=targets,
        blank=classes - 1 if last_is_blank else None,
        reduction=reductions(draw),
        zero_infinity=draw.maybe(True),
    )
