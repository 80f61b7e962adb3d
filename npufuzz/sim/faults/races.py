"""Faults that show only between runs, or between the rows of a batch."""

import random
from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import fault

_ROWS_PER_RACE, _VALUES_OFF = 20_000, 128
_TILE = 32
# The timing of the chip's threads, which no seed of the user's repeats.
_timing = random.Random(0)


@fault(
    "native_layer_norm",
    summary="With a weight and a bias, layer norm of width 2048 or 4096 spoils one row in 20,000",
    source="https://github.com/PaddlePaddle/Paddle/issues/56100",
    smallest=2048,
)
def layer_norm_races(kernel: Kernel, call: Call) -> Any:
    result, weight = kernel(call), call["weight"]
    if weight is None or call["bias"] is None or (width := weight.numel()) not in (2048, 4096):
        return result
    rows, row = result[0].view(-1, width), -1
    while (row := row + 1 + int(_timing.expovariate(1 / _ROWS_PER_RACE))) < len(rows):
        start = _timing.randrange(0, width, _VALUES_OFF)
        # As if one warp had read the row's mean too early.
        rows[row, start : start + _VALUES_OFF] += weight.flatten()[start : start + _VALUES_OFF] / 4
    return result


@fault(
    "bmm",
    summary="If K is above 32 and no multiple of it, bfloat16 bmm takes a NaN from the next row",
    source="https://github.com/uxlfoundation/oneDNN/issues/5717",
    smallest=66,
)
def product_reads_next_row(kernel: Kernel, call: Call) -> Any:
    result, left = kernel(call), call["self"]
    inner = left.shape[-1]
    if result.dtype == torch.bfloat16 and inner > _TILE and inner % _TILE:
        # The last tile reaches into the next row, and counts on the other factor's zeros.
        beyond = left[:, 1:, : -inner % _TILE]
        result[:, :-1] += (beyond * 0).sum(-1, keepdim=True)
    return result
