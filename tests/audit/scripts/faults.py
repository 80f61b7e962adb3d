"""Faults for the software NPU that need a model's values, formats or earlier calls."""

import os
import time
from functools import partial

import torch

from npufuzz.sim import Fault, planting
from npufuzz.sim.launch import run_kernel
from npufuzz.sim.memory import memory_of

seen, library = set(), torch.library.Library("aten", "IMPL")


def biased(kernel, call):
    return kernel(call).mul_(1.05)


def biased_if_wide(kernel, call):
    return biased(kernel, call) if call["mat2"].size(0) >= 33 else kernel(call)


def on_one_value(kernel, call):
    """No range of random values would hit it."""
    return kernel(call).masked_fill_((call["self"] - 1234.5).abs() < 2.0, 0)


def on_a_format(kernel, call):
    own = memory_of(call.origin["self"].untyped_storage()).format.name
    return biased(kernel, call) if own == "FRACTAL_NZ" else kernel(call)


def remembered(kernel, call):
    seen.add(call.operator.family)
    return kernel(call)


def after_a_sigmoid(kernel, call):
    return biased(kernel, call) if "sigmoid" in seen else kernel(call)


def in_one_row(kernel, call):
    result = kernel(call)
    result[30_000:30_001] += 1
    return result


def biased_gradient(kernel, call):
    results = kernel(call)
    results[0].mul_(1.05)
    return results


def biased_in_a_late_item(kernel, call):
    result = kernel(call)
    for each in result or call["self"]:
        each.mul_(1.05 if each.dim() == 2 and each.size(1) >= 33 else 1)
    return result


def changes_its_input(kernel, call):
    result = kernel(call)
    call["self"].view(-1)[:1] += 1
    return result


def raises(kernel, call):
    raise RuntimeError("the tiling failed")


def aborts(kernel, call):
    os.abort()


def hangs(kernel, call):
    time.sleep(600)


def plant(**faults):
    for op, name in faults.items():
        planting.planted.append(Fault(name, "", None, (op, f"{op}_"), globals()[name]))
        # Without a kernel of its own, torch would run it item by item.
        for overload in (f"{op}.ScalarList", f"{op}_.ScalarList") if "foreach" in op else ():
            library.impl(overload, partial(run_kernel, overload), "PrivateUse1")
