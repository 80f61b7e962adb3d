"""Fourier transforms."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import COMPLEX, DTYPES
from npufuzz_strategies.registry import Strategy, family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("fft")
# The CPU has no transform in half precision.
_REAL = ("float32", "float64", "int32")
_FLOAT32 = DTYPES["float32"]
_NORMS = ("forward", "backward", "ortho")


def _points(
    input: torch.Tensor, n: int = 0, s: tuple[int, ...] = (), dim: Any = None, **kwargs: Any
) -> int:
    """At least as many as a device sums that multiplies by each dimension's DFT matrix."""
    dims = range(input.ndim) if dim is None else dim if isinstance(dim, tuple) else (dim,)
    return 16 + n + sum(s) + 2 * sum(input.size(each) for each in dims)


def _leaves_the_range(input: torch.Tensor, **kwargs: Any) -> bool:
    """How an infinity spreads depends on the algorithm, which may also pair up real signals."""
    return not input.abs().sum() * _points(input, **kwargs) < _FLOAT32.max


def _underflow(e: float, input: torch.Tensor, **kwargs: Any) -> float:
    least = _FLOAT32.smallest_normal if e >= _FLOAT32.eps else DTYPES["float64"].smallest_normal
    return least * (input.numel() + _points(input, **kwargs))


_POLICY = Policy(length=_points, normwise=True, undefined=_leaves_the_range, term=_underflow)


def _transform(
    function: Callable[..., Any], dtypes: tuple[str, ...], aten: str
) -> Callable[[Strategy], Strategy]:
    name = function.__name__.removeprefix("fft_")
    return op(function, name=name, policy=_POLICY, dtypes=dtypes, out=True, aten=aten)


def _length(draw: Draw, size: int) -> int:
    """A signal is cut or padded to it."""
    return max(draw.choice(size, size - 1, size + 1, 2 * size - 1, size // 2, 1, 8), 1)


def _along_one(draw: Draw, *, to_real: bool) -> Call:
    shape = draw.shape(min_rank=1, max_rank=5, least=1)
    dim = draw.maybe(draw.dim(shape))
    size, n = shape[-1 if dim is None else dim], None
    # By default, irfft would make no output from one point.
    if (to_real and size == 1) or draw.flag():
        n = min(_length(draw, size), max(2**20 // (math.prod(shape) // size), 1))
    return call(tensor(*shape), n=n, dim=dim, norm=draw.maybe(*_NORMS))


@_transform(torch.fft.fft, _REAL + 2 * COMPLEX, "_fft_c2c")
@_transform(torch.fft.ifft, _REAL + 2 * COMPLEX, "_fft_c2c")
@_transform(torch.fft.rfft, _REAL, "_fft_r2c")
def along_one(draw: Draw) -> Call:
    return _along_one(draw, to_real=False)


@_transform(torch.fft.irfft, (*COMPLEX, "float32"), "_fft_c2r")
def irfft(draw: Draw) -> Call:
    return _along_one(draw, to_real=True)


def _along_several(draw: Draw, shape: tuple[int, ...], count: int, *, default: bool) -> Call:
    dims = tuple(dim - len(shape) for dim in draw.distinct(len(shape), count))
    given = dims if not default or draw.flag() else None
    sizes = [shape[dim] for dim in given or range(-count, 0)]
    s = tuple(min(_length(draw, size), size + 1) for size in sizes) if draw.flag() else None
    return call(tensor(*shape), s=s, dim=given, norm=draw.maybe(*_NORMS))


@_transform(torch.fft.fft2, _REAL + 2 * COMPLEX, "_fft_c2c")
def fft2(draw: Draw) -> Call:
    return _along_several(draw, draw.shape(min_rank=2, max_rank=5, least=1), 2, default=True)


@_transform(torch.fft.rfftn, _REAL, "_fft_r2c")
def rfftn(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1, max_rank=5, least=1)
    count = draw.integer(1, min(len(shape), 4))
    return _along_several(draw, shape, count, default=count == len(shape))


def _frame_points(input: torch.Tensor, n_fft: int, **kwargs: Any) -> int:
    return 16 + 2 * n_fft


@op(
    torch.stft,
    policy=replace(_POLICY, length=_frame_points, composite=True),
    dtypes=("float32", "float32", "float64", *COMPLEX),
)
def stft(draw: Draw) -> Call:
    points = draw.size(least=1, most=1025)
    hop = draw.choice(max(points // 2, 1), points, points + 1, max(points // 3, 1))
    length = points + hop * draw.size(most=257) + draw.integer(0, hop - 1)
    batch = (draw.size(least=1),) if draw.flag() else ()
    span, centred = draw.maybe(points, max(points - 1, 1), points // 2 + 1), draw.flag()
    # Complex signals have no half spectrum, and only real ones may give pairs of reals.
    real = draw.choice(False, False, True)
    dtype = "float32" if real else None
    window = tensor(span or points, dtype=dtype, within=(0, 1))
    return call(
        tensor(*batch, length, dtype=dtype),
        n_fft=points,
        hop_length=None if points > 3 and draw.choice(False, False, True) else hop,
        win_length=span,
        window=draw.choice(window, window, None),
        center=None if centred else False,
        pad_mode=draw.maybe("constant", "replicate", "circular") if centred else None,
        normalized=draw.maybe(True),
        onesided=draw.maybe(False, real),
        return_complex=not real or draw.flag(),
        # Where the window cannot be centred exactly, torch reads past the signal.
        align_to_window=None if centred else draw.maybe((points - (span or points)) % 2 == 0),
    )
