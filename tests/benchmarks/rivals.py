"""What a team would run in place of npufuzz: a plain Hypothesis test, or OpInfo's samples.

Each measure runs in a process of its own, and prints JSON. Imports are not timed.
"""

import json
import math
import sys
import time
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from torch.utils._pytree import tree_map

from npufuzz import sim

MOST_ELEMENTS = 256
FAULT = "nll_mean_counts_ignored"
EXAMPLES = 200


def shapes(least=1, most=4):
    sides = hnp.array_shapes(min_dims=least, max_dims=most, max_side=8)
    return sides.filter(lambda shape: math.prod(shape) <= MOST_ELEMENTS)


def floats(shape):
    return hnp.arrays(np.float32, shape, elements=st.floats(-4, 4, width=32))


def dims(shape):
    return st.integers(0, len(shape) - 1)


@st.composite
def unary(draw):
    return [draw(floats(shapes(0)))], {}


@st.composite
def binary(draw):
    shape = draw(shapes(0))
    return [draw(floats(shape)), draw(floats(shape[draw(st.integers(0, len(shape))) :]))], {}


@st.composite
def along(draw):
    x = draw(floats(shapes()))
    return [x], {"dim": draw(dims(x.shape))}


@st.composite
def matmul(draw):
    rows, inner, columns = (draw(st.integers(1, 16)) for _ in range(3))
    return [draw(floats((rows, inner))), draw(floats((inner, columns)))], {}


@st.composite
def nll_loss(draw):
    rows, classes = draw(st.integers(1, 16)), draw(st.integers(1, 16))
    ignored = draw(st.sampled_from([-100, -1, 0]))
    targets = hnp.arrays(np.int64, rows, elements=st.integers(0, classes - 1) | st.just(ignored))
    options = {"ignore_index": ignored, "reduction": draw(st.sampled_from(["mean", "sum", "none"]))}
    return [draw(floats((rows, classes))), draw(targets)], options


@st.composite
def gather(draw):
    x = draw(floats(shapes()))
    dim = draw(dims(x.shape))
    return [x, dim, draw(hnp.arrays(np.int64, x.shape, elements=dims(range(x.shape[dim]))))], {}


@st.composite
def cat(draw):
    shape = draw(shapes())
    return [draw(st.lists(floats(shape), min_size=1, max_size=3))], {"dim": draw(dims(shape))}


@st.composite
def layer_norm(draw):
    x = draw(floats(shapes()))
    last = x.shape[draw(dims(x.shape)) :]
    return [x, last, draw(floats(last)), draw(floats(last))], {}


# By npufuzz's name: the function, its strategy, and its OpInfo.
OPS = {
    "add": (torch.add, binary, "add"),
    "mul": (torch.mul, binary, "mul"),
    "exp": (torch.exp, unary, "exp"),
    "sum": (torch.sum, along, "sum"),
    "softmax": (torch.softmax, along, "softmax"),
    "matmul": (torch.matmul, matmul, "matmul"),
    "nll_loss": (F.nll_loss, nll_loss, "nn.functional.nll_loss"),
    "gather": (torch.gather, gather, "gather"),
    "cat": (torch.cat, cat, "cat"),
    "layer_norm": (F.layer_norm, layer_norm, "nn.functional.layer_norm"),
}


def on(device, tree):
    def moved(value):
        value = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        return value.to(device) if torch.is_tensor(value) else value

    return tree_map(moved, tree)


def compare(function, call, device):
    (args, kwargs), (their_args, their_kwargs) = on("cpu", call), on(device, call)
    got = function(*their_args, **their_kwargs).cpu()
    torch.testing.assert_close(got, function(*args, **kwargs), equal_nan=True)


def property_test(check, strategy, number, examples):
    """Without the phase that explains, which would only make it slower."""
    phases = [Phase.generate, Phase.shrink]
    options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    test = settings(max_examples=examples, phases=phases, report_multiple_bugs=False, **options)
    return seed(number)(test(given(strategy)(check)))


def distinct(calls):
    def exact(value):
        return value.tolist() if isinstance(value, np.ndarray | torch.Tensor) else value

    return len({repr(tree_map(exact, call)) for call in calls})


def counting(function, device, calls):
    """A mismatch was compared too, and must not end the measure."""

    def check(call):
        calls.append(call)
        try:
            compare(function, call, device)
        except AssertionError:
            return

    return check


def hypothesis_rate(device, number):
    cases, seconds = 0, 0.0
    for function, strategy, _ in OPS.values():
        property_test(counting(function, device, []), strategy(), number, 10)()
        test = property_test(counting(function, device, calls := []), strategy(), number, EXAMPLES)
        started = time.perf_counter()
        test()
        seconds += time.perf_counter() - started
        cases += distinct(calls)
    return {"rate": cases / seconds}


def opinfo_rate(device, number):
    """Every sample in every dtype, once. The pass before it only warms up."""
    from torch.testing._internal.common_methods_invocations import op_db

    chosen = [op for op in op_db if op.full_name in {name for _, _, name in OPS.values()}]
    for _ in range(2):
        calls, started = {}, time.perf_counter()
        for op in chosen:
            for dtype in sorted(op.supported_dtypes("cpu"), key=str):
                torch.manual_seed(number)
                check = counting(op, device, own := calls.setdefault((op.name, dtype), []))
                for sample in op.sample_inputs("cpu", dtype, set_seed=False):
                    try:
                        check(([sample.input, *sample.args], sample.kwargs))
                    except RuntimeError:
                        own.pop()  # The device declined it.
        seconds = time.perf_counter() - started
    return {"rate": sum(map(distinct, calls.values())) / seconds}


def hypothesis_shrink(device, number):
    failing = []

    def check(call):
        try:
            compare(F.nll_loss, call, device)
        except AssertionError:
            failing.append(call)
            raise

    property_test(counting(torch.exp, device, []), unary(), number, 10)()
    started = time.perf_counter()
    try:
        property_test(check, nll_loss(), number, 100_000)()
    except AssertionError:
        (inputs, _), seconds = failing[-1], time.perf_counter() - started
        return {"seconds": seconds, "elements": max(array.size for array in inputs)}
    sys.exit("the plain test did not find the fault")


if __name__ == "__main__":
    measure, target, number = sys.argv[1:]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if target == "sim":
        sim.install([FAULT] * (measure == "hypothesis_shrink"))
    measures = {each.__name__: each for each in (hypothesis_rate, opinfo_rate, hypothesis_shrink)}
    print(json.dumps(measures[measure]("npu" if target == "sim" else target, int(number))))
