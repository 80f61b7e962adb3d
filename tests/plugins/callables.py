"""One wrong kernel as each sort of callable."""

import functools

import torch

from npufuzz_strategies import Policy, call, op, tensor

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


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@logged
def decorated(x):
    return x * 3


@logged
def magnitude(result):
    return result.abs()


def run(x):
    return x * 3


def double(x):
    return x * 3


namesake = double


def double(x):  # The kernel's name again, as if from another module.
    return x * 2


KERNELS = {
    "as_function": on_its_own,
    "as_global_user": with_a_global,
    "as_lambda": lambda x: x * 3,
    "as_partial": functools.partial(torch.mul, other=3),
    "as_module": Triple(),
    "as_custom_op": triple,
    "as_overload": torch.ops.callables.triple.default,
    "as_decorated": decorated,
    "as_namesake": namesake,
    "as_run": run,
    "as_canonical": lambda x: x * 3,
}
POLICIES = {"as_canonical": Policy(canonical=magnitude)}
for name, kernel in KERNELS.items():

    @op(kernel, name=name, reference=double, policy=POLICIES.get(name, Policy()), backward=False)
    def structure(draw):
        return call(tensor(*draw.shape()))
