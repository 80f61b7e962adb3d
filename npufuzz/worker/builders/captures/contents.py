"""Measure a tensor's values on the host, since the device's reductions are under test."""

import math
from collections.abc import Iterator
from functools import reduce

import torch

from npufuzz.common.model.captured_calls import Contents
from npufuzz.worker.builders.kernel_calls import distinct_elements
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_PIECE = 1 << 20


def contents_of(tensor: torch.Tensor, most_values: int = 0) -> Contents:
    values = distinct_elements(tensor).cpu().resolve_conj().resolve_neg()
    if not values.numel():
        return Contents()
    literal = tuple(values.flatten().tolist()) if values.numel() <= most_values else None
    return reduce(Contents.merged, map(_measured, slices_of(values)), Contents(values=literal))


def slices_of(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views in row-major order, each small enough to be copied or widened."""
    if tensor.numel() <= _PIECE:
        yield tensor
    elif (row := tensor.numel() // len(tensor)) <= _PIECE:
        yield from tensor.split(_PIECE // row)
    else:
        for each in tensor:
            yield from slices_of(each)


def _measured(values: torch.Tensor) -> Contents:
    info = DTYPES[DTYPE_NAMES[values.dtype]]
    if not info.inexact:
        return Contents((int(values.min()), int(values.max())))
    values = torch.view_as_real(values) if values.is_complex() else values
    values = values.float() if info.half else values
    low, high, limit = float(values.min()), float(values.max()), info.max / 2
    if -limit < low and high < limit:
        return Contents((low, high))
    finite = values[values.isfinite()]
    present = {
        math.nan: values.isnan(),
        math.inf: values.isposinf(),
        -math.inf: values.isneginf(),
        info.max: finite >= limit,
        info.min: finite <= -limit,
    }
    usual = finite[finite.abs() < limit]
    return Contents(
        (float(usual.min()), float(usual.max())) if usual.numel() else None,
        tuple(float(value) for value, where in present.items() if where.any()),
    )
