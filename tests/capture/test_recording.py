"""What the recorder makes of calls, in this process."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from npufuzz.common.model.captured_calls import Contents, distinct, on_the_device
from npufuzz.common.protocol.journal import Journal
from npufuzz.common.text.wording import call_text
from npufuzz.parent.importers.captures.capture_file import capture_text, read_calls
from npufuzz.worker.builders.captures.cases import case_of
from npufuzz.worker.builders.captures.matching import NotCovered
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.recorder.call_counts import CallCounts
from npufuzz.worker.recorder.recorder import Recorder
from npufuzz_strategies.model.values import values_of


@pytest.fixture
def record(tmp_path):
    """The calls of a function, after a trip through the file."""

    def run(function, keep_values=0):
        journal, path = Journal(tmp_path / "journal"), tmp_path / "capture.json"
        (tmp_path / "journal").unlink(missing_ok=True)
        with Recorder(CallCounts(journal, keep_values), exact=bool(keep_values)).recording():
            function()
        path.write_text(capture_text(on_the_device(distinct(journal.read()[0])), {}))
        return read_calls(path)

    torch.manual_seed(0)
    return run


X, W = torch.linspace(-2, 2, 24).view(4, 6), torch.linspace(-1, 1, 30).view(5, 6)
IMAGE, INDEX = torch.linspace(0, 1, 96).view(2, 3, 4, 4), torch.tensor([0, 3, 1, 2])
SPELLINGS = {
    "linear(float32[4, 6], float32[5, 6])": lambda: F.linear(X, W),
    "matmul(float32[4, 6], float32[6, 5] transposed)": lambda: X @ W.T,
    "where_scalar(bool[], float32[4, 6], 0.5)": lambda yes=torch.tensor(True): X.where(yes, 0.5),  # noqa: B008
    "sum(float32[4, 3] sliced, dim=1, keepdim=True)": lambda: X[:, ::2].sum(1, True),
    "repeat(float32[4, 6], repeats=[2, 1])": lambda: X.repeat(2, 1),
    "embedding(int64[4], float32[5, 6])": lambda: torch.embedding(W, INDEX),
    "to(float32[4, 6], dtype=float16)": lambda: X.half(),
    "clone(float32[6, 4] transposed, memory_format=contiguous_format)": lambda: X.T.reshape(-1),
    "max_pool2d(float32[2, 3, 4, 4], kernel_size=3, stride=2, padding=1)": lambda: F.max_pool2d(
        IMAGE, 3, 2, 1
    ),
    "flip(float32[4, 6], dims=[0])": lambda: X.flip(0),
    "max(float32[4, 6], dim=1)": lambda: X.max(1),
    "maximum(float32[4, 6], float32[6])": lambda: torch.max(X, W[0]),
    "div_rounding(float32[4, 6], 0.25, rounding_mode='floor')": lambda: X.div(
        0.25, rounding_mode="floor"
    ),
    "einsum('ik,jk->ij', float32[4, 6], float32[5, 6])": lambda: torch.einsum("ik,jk->ij", [X, W]),
    "upsample_bilinear2d(float32[2, 3, 4, 4], scale_factor=2, mode='bilinear')": lambda: (
        F.interpolate(IMAGE, scale_factor=2, mode="bilinear")
    ),
    "to(float32[4, 6], dtype=float64)": lambda: X.to("cpu", torch.float64),
    "nll_loss(float32[4, 6], int64[4], reduction='sum', ignore_index=3)": lambda: (
        torch.ops.aten.nll_loss_forward(X, INDEX, None, 2, 3)
    ),
}


@pytest.mark.parametrize("expected", SPELLINGS)
def test_a_call_becomes_the_case_that_computes_the_same(record, expected):
    (call,) = record(SPELLINGS[expected], keep_values=100)
    case, result = case_of(call), SPELLINGS[expected]()
    result = result[0] if isinstance(result, tuple) else result
    assert call_text(case) == expected
    assert torch.equal(Reference(case).outputs[0].tensor.flatten(), result.flatten())


def test_gradients_are_recorded_with_their_call_and_not_again_as_kernels(record):
    weight, upstream = W.clone().requires_grad_(), torch.full((4, 5), 0.25)
    calls = record(
        lambda: [torch.autograd.grad(F.linear(X, weight), weight, upstream) for _ in "ab"]
    )
    assert [(call.name, call.count) for call in calls] == [("F.linear", 2)] * 2
    case = case_of(calls[1])
    assert case.wanting_gradients(case.step) == ["weight"]
    assert (case.tensors["grad"].values.low, case.tensors["grad"].values.high) == (0.2, 0.3)


def test_a_function_outside_the_catalogue_is_recorded_as_its_kernels_both_ways(record):
    x = X.clone().requires_grad_()
    calls = record(lambda: torch.autograd.grad(F.tanhshrink(x), x, X))
    ops = [case_of(call).op for call in calls]
    assert ops == ["tanh", "sub", "neg", "tanh_backward", "add"]


def test_recording_changes_no_result(record):
    layer, results = torch.nn.TransformerEncoderLayer(6, 2, 8), []

    def step():
        torch.manual_seed(1)
        results.append(torch.autograd.grad(layer(X).square().sum(), list(layer.parameters())))

    step()
    record(step)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_autocast_and_inference_mode_show_the_dtypes_and_copies_that_ran(record):
    def run():
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            F.linear(X, W).float()

    texts = [call_text(case_of(call)) for call in record(run)]
    assert texts == ["linear(bfloat16[4, 6], bfloat16[5, 6])", "to(bfloat16[4, 5], dtype=float32)"]


def test_counts_are_exact_and_a_drifting_factor_is_one_call(record):
    (call,) = record(lambda: [X * (0.3 + step / 1000) for step in range(21)])
    assert call.count == 21


def test_tokens_and_scalars_are_blurred_unless_values_are_asked_for(record, tmp_path):
    token, table, secret = torch.tensor([31337]), torch.zeros(50257, 2), torch.tensor(7.654321)

    def run():
        return F.embedding(token, table), token == 27182, secret * 1.23456

    lookup, *_ = record(run)
    text = (tmp_path / "capture.json").read_text()
    assert not any(digits in text for digits in ("3133", "2718", "7.65", "1.2345"))
    assert lookup.args[0].contents.range == (1, 50256)
    record(run, keep_values=1)
    text = (tmp_path / "capture.json").read_text()
    assert all(digits in text for digits in ("31337", "27182", "7.6543", "1.23456"))


def test_the_fill_of_a_mask_and_ignored_targets_stay_out_of_the_range(record):
    scores, target = X.clone(), torch.tensor([2, -100, 5, 0])
    scores[0, 1], scores[1, 1] = -math.inf, torch.finfo().min
    (call,) = record(lambda: F.cross_entropy(scores, target))
    drawn = {name: values_of(tensor).ravel() for name, tensor in case_of(call).tensors.items()}
    assert sorted(drawn["input"])[:2] == [-math.inf, torch.finfo().min]
    assert sorted(drawn["input"])[2] >= -2
    assert -100 in drawn["target"] and set(drawn["target"]) <= {-100, *range(6)}


def test_what_no_case_can_hold_is_kept_with_its_reason(record):
    sparse = X.to_sparse()
    (call,) = record(lambda: sparse * 2)
    with pytest.raises(NotCovered, match="sparse tensor"):
        case_of(call)


def test_other_threads_are_recorded_while_the_recording_lasts(record):
    with ThreadPoolExecutor(1) as pool:
        calls = record(lambda: pool.submit(lambda: torch.ones(3).exp()).result())
        assert pool.submit(lambda: torch.ones(1).cos().numel()).result() == 1
    assert "Tensor.exp" in [call.name for call in calls]


def test_a_large_tensor_is_measured_in_slices(record):
    (x := torch.zeros(3, 1 << 20))[2, -1], x[0, 5], x[1, 7] = 5, -2, math.inf
    (call,) = record(x.t().exp)
    assert call.args[0].contents == Contents((-2, 5), (math.inf,))
