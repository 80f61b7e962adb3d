"""Each fault shows on its trigger, not just beside it, and not when it is not planted."""

import math
import signal
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import npufuzz.sim
from npufuzz.sim import FAULTS
from tests.sim.support import close, in_format

# Each scenario is a function of the device whose defaults are the trigger.


def put(tensor, device, format=None):
    return in_format(tensor, format) if format and device == "npu" else tensor.to(device)


def nll(device, target, weight=None, **kwargs):
    scores = -torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], device=device)
    weight = weight and torch.tensor(weight, device=device)
    return F.nll_loss(scores, torch.tensor(target, device=device), weight, **kwargs)


def nll_with_ignored(device, target=(0, -1, 0), ignore_index=-1, **kwargs):
    return nll(device, target, ignore_index=ignore_index, **kwargs)


def nll_with_weights(device, target=(0, 1, 0), weight=(2.0, 3.0), **kwargs):
    return nll(device, target, weight, **kwargs)


def nll_over_positions(device, positions=66, dtype=torch.float16, flat=False):
    scores = torch.full((positions, 2) if flat else (1, 2, positions), -1000.0)
    target = torch.zeros(scores.select(1, 0).shape, dtype=torch.int64, device=device)
    return F.nll_loss(scores.to(device, dtype if device == "npu" else torch.float32), target)


def expanded_linear(device, shape=(1, 2, 3), dtype=torch.float32, bias=True):
    x = torch.ones(shape, dtype=dtype, device=device).expand(4, *shape[1:])
    return F.linear(x, x.new_ones(5, 3), x.new_ones(5) if bias else None)


def thin_weight(device, shape=(1, 4), dtype=torch.float16, format=29, function=F.linear):
    weight = put(torch.ones(shape, dtype=dtype), device, format)
    return function(weight.new_ones(2, shape[1]), weight)


def gapped_sqrt(device, source=slice(0, 4, 2), destination=slice(0, 4, 2)):
    x, out = torch.tensor([1.0, 4, 9, 16], device=device), torch.zeros(4, device=device)
    torch.sqrt(x[source], out=out[destination])
    return out


def scatter(device, count=0, method="scatter"):
    x = torch.ones(1, 2, device=device)
    return getattr(x, method)(1, x.new_zeros(1, count).long(), x.new_full((1, count), 5))


def add(device, amount=2**32, method="add", dtype=torch.int64):
    return getattr(torch.tensor([1, 2], dtype=dtype, device=device), method)(amount)


def clamp(device, value=math.nan, bounds=(-1, 1), method="clamp"):
    x = torch.tensor([value, 5], device=device)
    return getattr(x, method)(*(put(b, device) if torch.is_tensor(b) else b for b in bounds))


def bag_gradient(device, indices=(1, 1), scale=True):
    weight = torch.ones(3, 1, device=device, requires_grad=True)
    bags = torch.tensor([indices], device=device)
    total = F.embedding_bag(bags, weight, mode="sum", scale_grad_by_freq=scale).sum()
    return torch.autograd.grad(total, weight)[0].flatten()


def scan(device, length=33, dtype=torch.float16):
    return torch.ones(2, length, dtype=dtype, device=device).cumsum(1)


def amax(device, shape=(1, 17, 2, 1), dim=1, format=3):
    return put(-torch.ones(shape), device, format).amax(dim).flatten()


def matmul(x, weight):
    return x @ weight.T


# The scenario, what the trigger gives (None if it gives no value), and changes that defuse it.
SCENARIOS = {
    "nll_mean_counts_ignored": (
        nll_with_ignored,
        2.0,
        [{"target": (0, 1, 0)}, {"target": (0, 1, 0), "ignore_index": 1}, {"reduction": "sum"}],
    ),
    "nll_mean_ignores_weights": (
        nll_with_weights,
        8.0,
        [{"weight": (1.0, 1.0), "ignore_index": 1}, {"reduction": "sum"}, {"reduction": "none"}],
    ),
    "nll2d_half_total_overflows": (
        nll_over_positions,
        math.inf,
        [{"positions": 64}, {"dtype": torch.float32}, {"flat": True}],
    ),
    "linear_expanded_aborts": (
        expanded_linear,
        None,
        [{"shape": (4, 2, 3)}, {"shape": (1, 3)}, {"bias": False}, {"dtype": torch.float16}],
    ),
    "matmul_nz_unit_dim": (
        thin_weight,
        None,
        [{"shape": (2, 4)}, {"dtype": torch.float32}, {"format": None}, {"format": 3}],
    ),
    "sqrt_out_ignores_gaps": (
        gapped_sqrt,
        [1, 2, 0, 0],
        [{"source": slice(2)}, {"destination": slice(2)}, {"source": ..., "destination": ...}],
    ),
    "scatter_empty_zeros": (scatter, [[0, 0]], [{"count": 1}, {"method": "scatter_"}]),
    "add_int64_truncates": (
        add,
        [1, 2],
        [{"amount": 2**32 - 1}, {"method": "sub"}, {"dtype": torch.float64}],
    ),
    "clamp_drops_nan": (
        clamp,
        [-1, 1],
        [{"value": math.inf}, {"bounds": (torch.tensor(-1.0), torch.tensor(1.0))}],
    ),
    "embedding_bag_grad_unscaled": (
        bag_gradient,
        [0, 2, 0],
        [{"indices": (1, 2)}, {"scale": False}],
    ),
    "cumsum_tail_hangs": (
        scan,
        None,
        [{"length": 1}, {"length": 32}, {"length": 34}, {"dtype": torch.float32}],
    ),
    "amax_reads_padding": (
        amax,
        [0, 0],
        [{"shape": (1, 32, 2, 1)}, {"dim": 2}, {"format": 4}, {"shape": (3, 5), "dim": 1}],
    ),
}

planting_its_own = pytest.mark.on_device(install=False)
with_all = pytest.mark.on_device(faults=["all"])


def test_every_fault_has_a_scenario_and_a_row_in_the_manual():
    assert list(SCENARIOS) == list(FAULTS)
    manual = (Path(__file__).parents[2] / "docs" / "software-npu.md").read_text()
    for fault in FAULTS.values():
        (row,) = (line for line in manual.splitlines() if line.startswith(f"| `{fault.name}`"))
        assert fault.source is None or fault.source in row


@planting_its_own
@pytest.mark.parametrize("name", [name for name in SCENARIOS if SCENARIOS[name][1] is not None])
def test_wrong_on_the_trigger(name):
    assert npufuzz.sim.install([name]) == [name]
    scenario, wrong, _ = SCENARIOS[name]
    close(scenario("npu"), wrong)
    assert scenario("cpu").tolist() != wrong


@with_all
@pytest.mark.parametrize("name", SCENARIOS)
def test_right_beside_the_trigger(name):
    scenario, _, neighbours = SCENARIOS[name]
    for changes in neighbours:
        close(scenario("npu", **changes), scenario("cpu", **changes))


@planting_its_own
@pytest.mark.parametrize("name", SCENARIOS)
def test_right_when_only_the_others_are_planted(name):
    npufuzz.sim.install([other for other in FAULTS if other != name])
    scenario = SCENARIOS[name][0]
    close(scenario("npu"), scenario("cpu"))


@pytest.mark.on_device(faults=["linear_expanded_aborts"], exit_code=-signal.SIGABRT)
def test_expanded_linear_aborts():
    expanded_linear("npu")


@pytest.mark.on_device(faults=["matmul_nz_unit_dim"])
def test_thin_weight_is_refused():
    for changes in [{}, {"shape": (4, 1), "dtype": torch.bfloat16}, {"function": matmul}]:
        for mode in (torch.enable_grad, torch.inference_mode):
            with mode(), pytest.raises(RuntimeError, match=r"(?s)161002.*EZ1001"):
                thin_weight("npu", **changes)


@pytest.mark.on_device(faults=["cumsum_tail_hangs"])
def test_scan_hangs_until_interrupted():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for changes in [{}, {"length": 65, "dtype": torch.bfloat16}]:
        with pytest.raises(KeyboardInterrupt) as interruption:
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            scan("npu", **changes)
        assert interruption.traceback[-1].name == "cumsum_tail_hangs"


@with_all
def test_other_forms_of_the_triggers():
    close(clamp("npu", bounds=(None, 1), method="clamp_"), [1, 1])
    close(add("npu", amount=torch.tensor(-(2**32)), method="add_"), [1, 2])
    close(amax("npu", shape=(3, 2), dim=0), [0, 0])


@with_all
def test_faults_in_one_kernel_compose():
    close(nll_with_ignored("npu", weight=(2.0, 3.0)), (2 * 1 + 2 * 5) / 3)


@with_all
def test_linear_stays_differentiable_under_its_faults():
    x = torch.ones(2, 3, device="npu", requires_grad=True)
    close(torch.autograd.grad(F.linear(x, x.new_ones(4, 3)).sum(), x)[0], torch.full((2, 3), 4))
