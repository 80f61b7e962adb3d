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

# Each scenario is a function of the device whose defaults are the smallest trigger known.


def put(tensor, device, format=None):
    return in_format(tensor, format) if format and device == "npu" else tensor.to(device)


def poison(device, shape, value):
    torch.full(shape, value).to(device)


def nll(device, target, weight=None, **kwargs):
    scores = -torch.arange(1.0, len(target) + 1, device=device).view(-1, 1)
    weight = weight and torch.tensor(weight, device=device)
    return F.nll_loss(scores, torch.tensor(target, device=device), weight, **kwargs)


def nll_with_ignored(device, target=(-1,), ignore_index=-1, **kwargs):
    return nll(device, target, ignore_index=ignore_index, **kwargs)


def nll_with_weights(device, target=(0,), weight=(2.0,), **kwargs):
    return nll(device, target, weight, **kwargs)


def nll_over_positions(device, loss=40000.0, dtype=torch.float16, shape=(1, 1, 1)):
    scores = torch.full(shape, -loss).to(device, dtype if device == "npu" else torch.float32)
    target = torch.zeros(scores.select(1, 0).shape, dtype=torch.int64, device=device)
    return F.nll_loss(scores, target, scores.new_full([1], 2))


def nll_gradient(device, shape=(2,), target=(0, 1), junk=7.0):
    x, one = torch.ones(shape).to(device), torch.tensor(1.0, device=device)
    target = torch.tensor(target, device=device)
    poison(device, shape, junk)
    return torch.ops.aten.nll_loss_backward(one, x, target, None, 2, -100, one)


def expanded_linear(device, shape=(1, 1, 1), dtype=torch.float32, bias=True):
    x = torch.ones(shape, dtype=dtype, device=device).expand(2, *shape[1:])
    return F.linear(x, x.new_ones(1, 1), x.new_ones(1) if bias else None)


def thin_weight(device, shape=(1, 1), dtype=torch.float16, format=29, function=F.linear):
    weight = put(torch.ones(shape, dtype=dtype), device, format)
    return function(weight.new_ones(1, shape[1]), weight)


def downsample(device, step=256, dtype=torch.float32, by_size=False, then=torch.neg):
    x = torch.ones(1, 1, step, dtype=dtype, device=device)
    how = {"size": 1} if by_size else {"scale_factor": 1 / step}
    return then(F.interpolate(x, mode="linear", **how))


def with_host_scalar(device, offset=1, method="add", on_host=True, swapped=False):
    scalar = torch.tensor([2.0, 4.0], device="cpu" if on_host else device)[offset]
    x = torch.tensor([8.0], device=device)
    return getattr(scalar, method)(x) if swapped else getattr(x, method)(scalar)


def transposed_addcdiv(device, method="addcdiv_", view=torch.t):
    x = view(torch.tensor([[1.0, 2], [3, 4]], device=device))
    return getattr(x, method)(x.new_ones(1), x.new_ones(1))


def gapped_sqrt(device, source=slice(0, 4, 2), destination=slice(0, 4, 2)):
    x, out = torch.tensor([1.0, 4, 9, 16], device=device), torch.zeros(4, device=device)
    torch.sqrt(x[source], out=out[destination])
    return out


def scatter(device, count=0, method="scatter"):
    x = torch.ones(1, 1, device=device)
    return getattr(x, method)(1, x.new_zeros(1, count).long(), x.new_full((1, count), 5))


def masked_scatter(device, shape=(), method="masked_scatter"):
    x = torch.zeros(shape, device=device)
    return getattr(x, method)(x == 0, x.new_ones(1))


def lookup(device, index=1):
    """-1 stands for a refusal."""
    try:
        return F.embedding(torch.tensor([index], device=device), torch.ones(1, 1, device=device))
    except IndexError:
        return torch.tensor(-1.0)


def add(device, amount=2**32, method="add", dtype=torch.int64):
    return getattr(torch.tensor([1], dtype=dtype, device=device), method)(amount)


def divide(device, value=3, divisor=2, dtype=torch.int32, **kwargs):
    return torch.tensor([value], dtype=dtype, device=device).div(divisor, **kwargs)


def clamp(device, value=math.nan, bounds=(-1, 1), method="clamp"):
    x = torch.tensor([value], device=device)
    return getattr(x, method)(*(put(b, device) if torch.is_tensor(b) else b for b in bounds))


def product_plus(device, value=math.nan, beta=0, method="baddbmm", shape=(1, 1, 1)):
    addend, ones = torch.full(shape, value, device=device), torch.ones(shape, device=device)
    return getattr(addend, method)(ones, ones, beta=beta)


def bag_gradient(device, indices=(0, 0), scale=True):
    weight = torch.ones(2, 1, device=device, requires_grad=True)
    bags = torch.tensor([indices], device=device)
    total = F.embedding_bag(bags, weight, mode="sum", scale_grad_by_freq=scale).sum()
    return torch.autograd.grad(total, weight)[0].flatten()


def scan(device, length=33, dtype=torch.float16):
    return torch.ones(length, dtype=dtype, device=device).cumsum(0)


def wide_product(device, rows=9, inner=1024, columns=1024, dtype=torch.bfloat16):
    left, right = torch.zeros(rows, inner, dtype=dtype), torch.zeros(inner, columns, dtype=dtype)
    left[:, 0] = right[0, 0] = 1
    return (left.to(device) @ right.to(device))[-1, :2]


def attend(device, queries=64, width=129, dtype=torch.float16):
    query, key = (torch.ones(1, rows, width, dtype=dtype).to(device) for rows in (queries, 1))
    return F.scaled_dot_product_attention(query, key, key)[0, 0, -1]


def padding_gradient(device, count=769):
    upstream, indices = torch.ones(count, 1), torch.zeros(count, dtype=torch.int64)
    backward = torch.ops.aten.embedding_dense_backward
    return backward(upstream.to(device), indices.to(device), 1, 0, False).flatten()


def put_in_far_row(device, stride=2**31, row=1):
    rows = torch.empty(stride + 1, dtype=torch.int8, device=device).as_strided((2,), (stride,))
    rows.copy_(torch.zeros(2))
    rows[torch.tensor([row], device=device)] = torch.ones(1, dtype=torch.int8, device=device)
    return rows.cpu()[row : row + 1]


def convolve_first_channel(device, strides=(4, 1, 4, 2)):
    image = torch.arange(4.0).to(device).as_strided((1, 1, 1, 2), strides)
    return F.conv2d(image, image.new_ones(1, 1, 1, 1)).flatten()


def amax(device, shape=(1,), dim=0, format=3):
    return put(-torch.ones(shape), device, format).amax(dim).flatten()


def ends(count):
    """1, then 2s, then 3."""
    return torch.tensor([1.0, *[2.0] * (count - 2), 3.0])


def wide_convolution(device, channels=65537, rank=1):
    weight = ends(channels).view(-1, 1, *[1] * rank).to(device)
    convolve = getattr(F, f"conv{rank}d")
    return convolve(weight.new_ones(1, *weight.shape[1:]), weight).cpu().flatten()[[0, 1, -1]]


def long_linear(device, shape=(65537, 1, 1), dtype=torch.float32, bias=True, step=1):
    x = ends(shape[0]).repeat_interleave(step).to(device, dtype)[::step].view(shape)
    weight, bias = x.new_ones(1, 1), x.new_zeros(1) if bias else None
    poison(device, shape, 7.0)
    return F.linear(x, weight, bias).cpu().flatten()[[0, 1, -1]]


def called_twice(device, shape=(1,), dtype=torch.float32, same_buffer=False, function=None):
    function = function or (lambda x: torch.addcmul(x, x, x))
    first = torch.ones(1, device=device)
    function(first)
    return function(first.fill_(2) if same_buffer else first.new_full(shape, 2, dtype=dtype))


def copy_rows(device, shape=(2, 1), step=1, by_to=False):
    source = torch.arange(1.0, math.prod(shape) * step + 1)[::step].view(shape)
    return source.to(device) if by_to else torch.empty(shape, device=device).copy_(source)


def source_after_copy(device, offset=1, dtype=torch.int32, to_host=True, format=None):
    source = put(torch.tensor([2.0]), device, format)
    destination = torch.zeros(offset + 1, dtype=dtype, device="cpu" if to_host else device)[offset:]
    assert destination.copy_(source).item() == 2
    return source


def keeps_parameter(device, move=lambda module, device: module.to(device)):
    module = torch.nn.Linear(1, 1)
    kept = module.weight
    return torch.tensor(float(move(module, device).weight is kept))


def matmul(x, weight):
    return x @ weight.T


# The scenario, what the trigger gives (None if it gives no value), and changes that defuse it.
SCENARIOS = {
    "nll_mean_counts_ignored": (
        nll_with_ignored,
        0.0,
        [{"target": (0,)}, {"target": (0, 1), "ignore_index": 1}, {"reduction": "sum"}],
    ),
    "nll_mean_ignores_weights": (
        nll_with_weights,
        2.0,
        [{"weight": (1.0,)}, {"reduction": "sum"}, {"reduction": "none"}],
    ),
    "nll2d_half_total_overflows": (
        nll_over_positions,
        math.inf,
        [{"loss": 32000.0}, {"dtype": torch.float32}],
    ),
    "nll_grad_surplus_targets": (
        nll_gradient,
        [-1, 7],
        [{"junk": 0.0}, {"target": 0}, {"shape": (2, 2)}, {"target": (0, -100)}],
    ),
    "linear_expanded_aborts": (
        expanded_linear,
        None,
        [{"shape": (2, 1, 1)}, {"shape": (1, 1)}, {"bias": False}, {"dtype": torch.float16}],
    ),
    "matmul_nz_unit_dim": (
        thin_weight,
        None,
        [{"shape": (2, 4)}, {"dtype": torch.float32}, {"format": None}, {"format": 3}],
    ),
    "downsample_faults_next_op": (
        downsample,
        None,
        [{"step": 128}, {"dtype": torch.float16}, {"by_size": True}],
    ),
    "host_scalar_offset_ignored": (
        with_host_scalar,
        [10],
        [{"offset": 0}, {"on_host": False}, {"method": "pow"}],
    ),
    "addcdiv_ignores_strides": (
        transposed_addcdiv,
        [[2, 3], [4, 5]],
        [{"method": "addcdiv"}, {"view": torch.detach}, {"view": lambda x: x[:, 0]}],
    ),
    "sqrt_out_ignores_gaps": (
        gapped_sqrt,
        [1, 2, 0, 0],
        [{"source": slice(2)}, {"destination": slice(2)}, {"source": ..., "destination": ...}],
    ),
    "scatter_empty_zeros": (scatter, [[0]], [{"count": 1}, {"method": "scatter_"}]),
    "masked_scatter_0d_gains_dim": (
        masked_scatter,
        [1],
        [{"shape": (1, 1)}, {"method": "masked_scatter_"}],
    ),
    "embedding_index_unchecked": (lookup, [[0]], [{"index": 0}, {"index": -1}]),
    "add_int64_truncates": (
        add,
        [1],
        [{"amount": 2**32 - 1}, {"method": "sub"}, {"dtype": torch.float64}],
    ),
    "div_by_int_truncates": (
        divide,
        [1],
        [
            {"divisor": 2.0},
            {"divisor": torch.tensor(2)},
            {"dtype": torch.int16},
            {"value": -3, "rounding_mode": "floor"},
        ],
    ),
    "clamp_drops_nan": (
        clamp,
        [-1],
        [{"value": math.inf}, {"bounds": (torch.tensor(-1.0), torch.tensor(1.0))}],
    ),
    "beta_zero_keeps_nan": (product_plus, [[[math.nan]]], [{"value": 5.0}, {"beta": 1}]),
    "embedding_bag_grad_unscaled": (bag_gradient, [2, 0], [{"indices": (0, 1)}, {"scale": False}]),
    "conv_channels_wrap": (wide_convolution, [3, 2, 0], [{"channels": 65536}, {"rank": 3}]),
    "linear_batch_wraps": (
        long_linear,
        [3, 2, 7],
        [
            {"shape": (65536, 1, 1)},
            {"shape": (65537, 1)},
            {"dtype": torch.float16},
            {"bias": False},
            {"step": 2},
        ],
    ),
    "repeat_call_reads_old_operands": (
        called_twice,
        [2],
        [{"shape": (2,)}, {"dtype": torch.float64}, {"same_buffer": True}],
    ),
    "copy_rows_misaligned": (
        copy_rows,
        [[1], [0]],
        [{"shape": (2, 8)}, {"shape": (1, 3)}, {"step": 2}, {"by_to": True}],
    ),
    "copy_to_host_clobbers_source": (
        source_after_copy,
        [0],
        [{"offset": 0}, {"dtype": torch.float32}, {"dtype": torch.float64}, {"to_host": False}],
    ),
    "module_move_replaces_parameters": (
        keeps_parameter,
        0,
        [{"move": lambda module, device: module.half()}],
    ),
    "cumsum_tail_hangs": (
        scan,
        None,
        [{"length": 1}, {"length": 32}, {"length": 34}, {"dtype": torch.float32}],
    ),
    "wide_product_shifts_rows": (
        wide_product,
        [0, 1],
        [{"rows": 8}, {"inner": 1023}, {"columns": 1023}, {"dtype": torch.float16}],
    ),
    "attention_drops_head_tail": (
        attend,
        0,
        [{"queries": 63}, {"width": 127}, {"width": 144}, {"dtype": torch.float32}],
    ),
    "padding_row_gets_gradient": (padding_gradient, [769], [{"count": 768}]),
    "conv_reads_other_channels": (convolve_first_channel, [0, 1], [{"strides": (4, 2, 2, 1)}]),
    "index_put_offset_wraps": (put_in_far_row, [0], [{"stride": 2**31 - 1}, {"row": 0}]),
    "amax_reads_padding": (
        amax,
        [0],
        [
            {"shape": (32,)},
            {"shape": (1, 17, 2, 1), "dim": 2},
            {"format": 4},
            {"shape": (3, 5), "dim": 1},
        ],
    ),
}

planting_its_own = pytest.mark.on_device(install=False)
with_all = pytest.mark.on_device(faults=["all"])


def test_every_fault_has_a_scenario_and_a_row_in_the_manual():
    # Those that patch methods are shown in test_lifecycle_faults.py.
    kinds = "".join(path.read_text() for path in Path(__file__).parents[1].glob("kinds/*.py"))
    elsewhere = {name for name, fault in FAULTS.items() if fault.patches or name in kinds}
    assert set(SCENARIOS) | elsewhere == set(FAULTS)
    manual = (Path(__file__).parents[2] / "docs/reference/software-npu.md").read_text()
    for fault in FAULTS.values():
        (row,) = (line for line in manual.splitlines() if line.startswith(f"| `{fault.name}`"))
        assert fault.source is None or fault.source in row


@planting_its_own
@pytest.mark.parametrize("name", SCENARIOS)
def test_wrong_on_the_trigger_and_right_beside_it(name):
    assert npufuzz.sim.install([name]) == [name]
    scenario, wrong, neighbours = SCENARIOS[name]
    if wrong is not None:
        close(scenario("npu"), wrong)
        with pytest.raises(AssertionError):
            close(scenario("cpu"), wrong)
    for changes in neighbours:
        close(scenario("npu", **changes), scenario("cpu", **changes))


@planting_its_own
@pytest.mark.parametrize("name", SCENARIOS)
def test_right_when_only_the_others_are_planted_and_as_small_as_it_says(name):
    sizes = []

    def measure(kernel, call):
        sizes.extend(tensor.numel() for tensor in call.tensors())
        return kernel(call)

    object.__setattr__(FAULTS[name], "wrapper", measure)
    npufuzz.sim.install(["all"])
    scenario = SCENARIOS[name][0]
    close(scenario("npu"), scenario("cpu"))
    assert max(sizes) == FAULTS[name].smallest


@pytest.mark.on_device(faults=["linear_expanded_aborts"], exit_code=-signal.SIGABRT)
def test_expanded_linear_aborts():
    expanded_linear("npu")


@pytest.mark.on_device(faults=["matmul_nz_unit_dim"])
def test_thin_weight_is_refused():
    for changes in [{}, {"shape": (4, 1), "dtype": torch.bfloat16}, {"function": matmul}]:
        for mode in (torch.enable_grad, torch.inference_mode):
            with mode(), pytest.raises(RuntimeError, match=r"(?s)161002.*EZ1001"):
                thin_weight("npu", **changes)


@pytest.mark.on_device(faults=["downsample_faults_next_op"])
def test_downsampling_fails_the_next_kernel_once():
    result = downsample("npu", step=480, then=torch.clone)
    torch.npu.synchronize()
    assert result.cpu().item() == result.item() == 1
    with pytest.raises(RuntimeError, match="error code is 507015"):
        result.neg()
    assert result.neg().item() == -1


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
    close(clamp("npu", bounds=(None, 1), method="clamp_"), [1])
    close(add("npu", amount=torch.tensor(-(2**32)), method="add_"), [1])
    close(amax("npu", shape=(3, 2), dim=0), [0, 0])
    close(amax("npu", shape=(1, 17, 2, 1), dim=1), [0, 0])
    close(with_host_scalar("npu", method="div_"), [4])
    close(with_host_scalar("npu", method="sub", swapped=True), [-6])
    close(divide("npu", value=-1, divisor=3, dtype=torch.int64), [(2**32 - 1) // 3])
    close(product_plus("npu", method="addmm_", shape=(1, 1)), [[math.nan]])
    close(wide_convolution("npu", rank=2), [3, 2, 0])
    close(called_twice("npu", function=lambda x: x.where(x > 0, x)), [1])
    close(copy_rows("npu", shape=(2, 5))[1], [9, 10, 0, 0, 0])
    close(source_after_copy("npu", format=3), [0])


@with_all
def test_an_unchecked_index_gets_no_gradient():
    weight = torch.ones(2, 1, device="npu", requires_grad=True)
    rows = F.embedding(torch.tensor([1, 10**9]).npu(), weight, scale_grad_by_freq=True)
    close(torch.autograd.grad(rows.sum(), weight)[0], [[0], [1]])


@with_all
def test_faults_in_one_kernel_compose():
    close(nll_with_ignored("npu", target=(0, -1, 0), weight=(2.0,)), (2 * 1 + 2 * 3) / 3)


@with_all
def test_linear_stays_differentiable_under_its_faults():
    x = torch.ones(2, 3, device="npu", requires_grad=True)
    close(torch.autograd.grad(F.linear(x, x.new_ones(4, 3)).sum(), x)[0], torch.full((2, 3), 4))
