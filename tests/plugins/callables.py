"""One wrong kernel as each sort of callable."""

import functools

import torch

from npufuzz_strategies import call, op, tensor

FACTOR = 3


def with_a_global(x):
    return x * FACTOR


def on_its_own(x):
    return x * 3


@torch.library.custom_op("callables::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


class Triple(torch.nn.Module):
    def forward(self, x):
        return x * 3


def double(x):
    return x * 2


KERNELS = {
    "as_function": on_its_own,
    "as_global_user": with_a_global,
    "as_lambda": lambda x: x * 3,
    "as_partial": functools.partial(torch.mul, other=3),
    "as_module": Triple(),
    "as_custom_op": triple,
    "as_overload": torch.ops.callables.triple.default,
}
for name, kernel in KERNELS.items():

    @op(kernel, name=name, reference=double, backward=False)
    def structure(draw):
        return call(tensor(*draw.shape()))
