"""The kernels of `GradScaler`. They update copies, which are returned.

They take their flags and scales only in float32, also where the reference runs in float64.
"""

import math
from dataclasses import replace

import torch

from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.choices import draw_place
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, tensor

op = family("gradient_scaling", backward=False)
# torch_npu takes 250 tensors in one launch.
_MOST_TENSORS = 300


def _number(draw: Draw, *values: float, dtype: str = "float32") -> Operand:
    return tensor(*draw.choice((), (1,)), dtype=dtype, values=(draw.choice(*values),))


def unscale(
    input: tuple[torch.Tensor, ...], found_inf: torch.Tensor, inv_scale: torch.Tensor
) -> list[torch.Tensor]:
    gradients, found = [each.clone() for each in input], found_inf.float().clone()
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, inv_scale.float())
    return [*gradients, found]


@op(unscale, name="_amp_foreach_non_finite_check_and_unscale", params="input found_inf inv_scale")
def _unscale(draw: Draw) -> Call:
    count, shape = draw.count(most=_MOST_TENSORS), draw.shape(max_rank=4)
    longest = tensor(*shape)
    if math.prod(shape) and draw.choice(False, False, True):
        # One element is all that a kernel has to miss.
        overflow = draw_place(draw, math.prod(shape)), draw.choice(math.inf, -math.inf, math.nan)
        longest = replace(longest, within=(-4, 4), planted=(overflow,))
    gradients = [tensor(draw.choice(1, 2, 3, 17), within=(-4, 4)) for _ in range(count - 1)]
    gradients.insert(draw_place(draw, count), longest)
    # The flag may be set already, by the gradients of another dtype.
    found_inf = _number(draw, 0, 0, 0, 1)
    return call(gradients, found_inf, _number(draw, 2**-16, 1, 0.5, 1 / 3, 2**-10, 2**-26, 4))


def update_scale(
    input: torch.Tensor, growth_tracker: torch.Tensor, found_inf: torch.Tensor, **options: float
) -> list[torch.Tensor]:
    scale, tracker = input.float().clone(), growth_tracker.clone()
    torch.ops.aten._amp_update_scale_(scale, tracker, found_inf.float(), **options)
    return [scale, tracker]


@op(
    update_scale,
    name="_amp_update_scale",
    dtypes=("float32",),
    params="input growth_tracker found_inf",
)
def _update_scale(draw: Draw) -> Call:
    interval = draw.choice(2000, 1, 2, 100, 2**24 + 2)
    return call(
        # A scale must not grow to infinity.
        _number(draw, 65536, 1, 3, 2**-10, 2**40, 3e38),
        _number(draw, 0, interval - 1, interval - 1, max(interval - 2, 0), dtype="int32"),
        # The flags of several devices are added up.
        _number(draw, 0, 0, 0, 1, 2),
        scale_growth_factor=draw.choice(2.0, 1.5, 1.2, 16.0),
        scale_backoff_factor=draw.choice(0.5, 0.25, 0.9),
        growth_interval=interval,
    )
