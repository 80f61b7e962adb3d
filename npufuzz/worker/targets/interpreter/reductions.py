"""Reductions and scans as trees over whole blocks, as a card does them.

The interpreter calls the combining function for each element, a thousand times as slowly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from npufuzz.worker.targets.interpreter.rewriting import BranchOnBlock
from npufuzz_strategies.model.values import Array

_IN_NUMPY = {"_sum_combine": np.add, "_elementwise_max": np.fmax, "_elementwise_min": np.fmin}


def _combined(op: Any, inputs: Sequence[Any], *sides: Sequence[Array]) -> list[Array]:
    pairs = (pair for side in sides for pair in zip(side, inputs, strict=True))
    blocks = [(np.ascontiguousarray(data), each.dtype) for data, each in pairs]
    shape = blocks[0][0].shape
    try:
        # A block's size must be a power of two.
        size, padded = blocks[0][0].size, 1 << (blocks[0][0].size - 1).bit_length()
        results = op.combine_fn(*(op.to_tensor(np.resize(x, padded), t) for x, t in blocks))
        flat = [np.broadcast_to(each, padded)[:size] for each in _arrays(results)]
    except BranchOnBlock:
        each_element = (
            _arrays(op.combine_fn(*(op.to_tensor(x.flat[place], t) for x, t in blocks)))
            for place in range(size)
        )
        flat = [np.concatenate(column) for column in zip(*each_element, strict=True)]
    return [x.astype(like.dtype).reshape(shape) for x, like in zip(flat, sides[0], strict=True)]


def _arrays(results: Any) -> list[Array]:
    several = results if isinstance(results, tuple | tl.tuple) else (results,)
    return [interpreter.interpreter_semantic.to_tensor(each).handle.data for each in several]


def reduce(op: Any, inputs: Sequence[Any]) -> list[Any]:
    data = [each.handle.data for each in inputs]
    ufunc = _IN_NUMPY.get(op.combine_fn.fn.__name__)
    if ufunc and op.combine_fn.fn.__module__ == tl.standard.__name__:
        # NumPy would keep a long running total in half precision, where a card has a tree.
        wide = (
            data[0].astype(np.float32) if inputs[0].dtype in (tl.float16, tl.bfloat16) else data[0]
        )
        return [op.to_tensor(ufunc.reduce(wide, op.axis, keepdims=op.keep_dims), inputs[0].dtype)]
    rows = [x.reshape(-1) if op.axis is None else np.moveaxis(x, op.axis, 0) for x in data]
    while len(rows[0]) > 1:
        rows = _combined(op, inputs, [x[0::2] for x in rows], [x[1::2] for x in rows])
    shape = data[0].any(op.axis, keepdims=op.keep_dims).shape
    return [
        op.to_tensor(x.reshape(shape), each.dtype) for x, each in zip(rows, inputs, strict=True)
    ]


def scan(op: Any, inputs: Sequence[Any]) -> list[Any]:
    order = slice(None, None, -1 if op.reverse else 1)
    rows = [np.moveaxis(each.handle.data, op.axis, 0)[order].copy() for each in inputs]
    for power in range((len(rows[0]) - 1).bit_length()):
        gap = 1 << power
        totals = _combined(op, inputs, [x[:-gap] for x in rows], [x[gap:] for x in rows])
        for row, total in zip(rows, totals, strict=True):
            row[gap:] = total
    results = (np.ascontiguousarray(np.moveaxis(row[order], 0, op.axis)) for row in rows)
    return [op.to_tensor(x, each.dtype) for x, each in zip(results, inputs, strict=True)]
