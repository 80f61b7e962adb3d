"""Kernels of sim whose results or memory change between calls. Only some of them are wrong."""

import collections
import itertools

import torch

from npufuzz.sim import planting
from npufuzz.sim.settings import state

_calls = collections.defaultdict(itertools.count)
_kept, _recent = [], collections.deque(maxlen=100)


def plant(*ops):
    return lambda wrapper: planting.planted.append(
        planting.Fault(wrapper.__name__, "", None, ops, wrapper)
    )


def every(period, call):
    return next(_calls[call.operator.family]) % period == period - 1


@plant("index_add", "exp")
def last_bit_varies(kernel, call):
    result = kernel(call)
    return result.nextafter(result * 2) if every(2, call) else result


@plant("sum")
def last_bit_varies_unless_asked(kernel, call):
    result = kernel(call)
    varies = not torch.are_deterministic_algorithms_enabled() and every(2, call)
    return result.nextafter(result * 2) if varies else result


@plant("scatter_add")
def last_bit_varies_and_an_update_is_lost(kernel, call):
    result, number = kernel(call), next(_calls["scatter_add"])
    return call["self"].clone() if number % 10 == 9 else result.nextafter(result * (number % 2 + 1))


@plant("neg")
def keeps_a_tensor(kernel, call):
    _kept.append(call.origin["self"].clone())
    return kernel(call)


@plant("abs")
def keeps_its_last_workspaces(kernel, call):
    _recent.append(call.origin["self"].clone())
    return kernel(call)


@plant("sqrt")
def takes_the_card(kernel, call):
    state.lost_bytes = (32 << 30) - (1 << 20)
    raise torch.OutOfMemoryError("NPU out of memory. Tried to allocate 2 MiB")


@plant("cos")
def loses_its_workspace(kernel, call):
    state.lost_bytes += 256 << 20
    return kernel(call)
