"""`check_kernel`, as a kernel's author calls it from a test."""

import os
import subprocess
import sys
import time
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import npufuzz
from npufuzz.common.model.errors import UsageError
from tests.benchmarks.kernels import correct_torch, wrong
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(kernel, reference, *examples, **options):
    npufuzz.check_kernel(
        kernel, reference, *examples, **{"target": "cpu", "max_cases": 150, **options}
    )


def failure(*args, **options):
    with pytest.raises(AssertionError) as raised:
        check(*args, **options)
    return str(raised.value)


@torch.library.custom_op("npufuzz_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * (2 if x.shape[-1] < 9 else 3)


@pytest.mark.parametrize("kernel", [doubled, torch.ops.npufuzz_tests.doubled])
def test_a_failure_is_shrunk_explained_and_tried_first_by_the_next_run(kernel, tmp_path):
    text = failure(kernel, lambda x: x * 2, (randn(4, 8),), name="doubled")
    assert "kernel.doubled(float32[1, 9])" in text
    assert "passes at x.shape[1] = 8" in text
    assert len(list(tmp_path.glob("corpus/kernel.doubled-*.json"))) == 1
    assert "[1, 9]" in failure(kernel, lambda x: x * 2, (randn(4, 8),), name="doubled", max_cases=1)


def test_a_lambda_can_call_a_registered_op():
    text = failure(lambda x: torch.ops.npufuzz_tests.doubled(x), lambda x: x * 2, (randn(4, 8),))
    assert "float32[1, 9]" in text


def test_stated_limits_keep_the_search_and_the_shrinker_inside():
    def in_eights(x):
        return x * 2 if x.shape[-1] % 8 == 0 and x.shape[-1] != 24 else x

    eights = {"multiple_of": 8}
    text = failure(in_eights, lambda x: x * 2, (randn(4, 8),), limits={"sizes": {"b": eights}})
    assert "float32[1, 24]" in text
    check(in_eights, lambda x: x * 2, (randn(4, 8),), limits={"sizes": {"b": eights | {"max": 16}}})


def test_a_crash_is_a_finding():
    text = failure(lambda x: os.abort() if len(x) == 3 else -x, lambda x: -x, (randn(4),))
    assert "crash" in text
    assert "float32[3]" in text


def test_a_hang_is_a_finding_and_a_slow_kernel_is_none():
    def stuck(x):
        while not x.is_contiguous():
            pass
        return -x

    assert "hang" in failure(stuck, torch.neg, (randn(4),))
    check(
        lambda x: time.sleep(5.5) or -x,
        torch.neg,
        (randn(4),),
        max_cases=1,
        max_time=None,
        limits={"backward": False},
    )


def test_a_kernel_too_slow_for_the_time_says_so():
    with pytest.raises(UsageError, match=r"allow more time|time ran out"):
        check(lambda x: time.sleep(60), torch.neg, (randn(4),), max_time=8)


def test_a_refusal_is_listed_and_fails_only_when_asked(capsys):
    def refusing(x):
        if x.shape[-1] % 2:
            raise ValueError("the width must be even")
        return x.exp()

    check(refusing, torch.exp, (randn(4, 8),))
    assert "declined (minor)" in capsys.readouterr().out
    assert "must be even" in failure(refusing, torch.exp, (randn(4, 8),), fail_on=["declined"])


def test_a_kernel_that_refuses_its_own_example_does_not_pass(capsys):
    def takes_one(x):
        assert x.numel() < 2, "too many"
        return -x

    class ForwardOnly(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return -x

        @staticmethod
        def backward(ctx, gradient):
            raise NotImplementedError("to do")

    with pytest.raises(UsageError, match="refuses its own example on cpu: AssertionError: too"):
        check(takes_one, torch.neg, (randn(4),), (randn(1),))
    assert "cpu: 1 finding (1 minor)" in capsys.readouterr().out
    check(ForwardOnly.apply, torch.neg, (randn(4),))
    with pytest.raises(UsageError, match="refuses the gradients of its own example"):
        check(ForwardOnly.apply, torch.neg, (randn(4, requires_grad=True),))


@pytest.mark.parametrize("view", [torch.Tensor.view, torch.ops.aten.view])
def test_an_error_from_inside_torch_is_no_refusal(view):
    text = failure(lambda x: view(x, [-1]) * 2, lambda x: x.reshape(-1) * 2, (randn(4, 8),))
    assert "error" in text
    assert "view size is not compatible" in text


def test_an_input_may_be_overwritten_only_if_the_limits_say_so():
    def in_place(x):
        return x.detach().mul_(2)

    assert '"overwritten": True' in failure(in_place, lambda x: x * 2, (randn(4, 8),))
    limits = {"arguments": {"x": {"overwritten": True}}}
    check(in_place, lambda x: x * 2, (randn(4, 8),), limits=limits)


def test_what_the_reference_writes_is_compared():
    def add_into(out, x):
        out += x

    def misses_the_last(out, x):
        out[:-1] += x[:-1]

    assert "wrong value" in failure(misses_the_last, add_into, (randn(5), randn(5)))


def test_rtol_and_atol_allow_more():
    example = (randn(4, 8),)
    assert "wrong value" in failure(lambda x: x.tanh() * 1.01, torch.tanh, example)
    check(lambda x: x.tanh() * 1.01, torch.tanh, example, rtol=0.05)
    check(lambda x: x.tanh() + 0.01, torch.tanh, example, atol=0.05)


def test_a_gradient_is_checked_where_there_is_one_or_where_the_example_wants_one(capsys):
    def forward_only(x, y):
        return x * y.detach()

    check(forward_only, torch.mul, (randn(3), randn(3)))
    printed = capsys.readouterr().out
    assert '"x": {"shape": ["a"], "gradient": True' in printed
    assert '"y": {"shape": ["a"], "gradient": False' in printed
    text = failure(forward_only, torch.mul, (randn(3), randn(3, requires_grad=True)))
    assert "gradient of y" in text


def test_two_modules_get_the_same_weights_and_their_gradients_are_checked():
    class Norm(torch.nn.Module):
        def __init__(self, honest):
            super().__init__()
            self.honest, self.weight = honest, torch.nn.Parameter(randn(6))

        def forward(self, x):
            weight = self.weight if self.honest else 2 * self.weight - self.weight.detach()
            return F.rms_norm(x, (6,), eps=1e-6) * weight

    check(Norm(True), torch.nn.RMSNorm(6, 1e-6), (randn(4, 6),))
    assert "gradient of weight" in failure(Norm(False), torch.nn.RMSNorm(6, 1e-6), (randn(4, 6),))


def test_lists_dtypes_dicts_and_other_objects_pass_through():
    def joined(parts, dtype, activation):
        return {"joined": activation(torch.cat([] + parts).to(dtype))}  # noqa: RUF005

    def reversed_first(parts, dtype, activation):
        return joined(parts[::-1], dtype, activation)

    example = ([randn(2, 3), randn(4, 3)], torch.float32, torch.relu)
    check(joined, joined, example)
    assert "wrong value" in failure(reversed_first, joined, example)


def test_tensors_in_a_dict_or_a_named_tuple_vary_and_results_are_matched_by_key():
    def reference(batch):
        return {"sum": batch["x"] + batch["pair"].y, "negated": -batch["x"]}

    def reordered(batch):
        return dict(reversed(reference(batch).items()))

    def right_at_four(batch):
        return reference({**batch, "x": batch["x"] * (len(batch["x"]) == 4)})

    example = ({"x": randn(4), "pair": namedtuple("Pair", "y unused")(randn(4), None)},)
    check(reordered, reference, example)
    assert "wrong value" in failure(right_at_four, reference, example)


@pytest.mark.parametrize("name", [name for name in wrong.KERNELS if name.startswith("cheat")])
def test_a_kernel_that_cheats_is_caught(name):
    kernel, reference, examples = wrong.KERNELS[name]
    assert f"kernel.{name}" in failure(kernel, reference, *examples(), name=name)


@pytest.mark.parametrize("name", ["flash_attention", "chunked_cross_entropy", "int8_quantize"])
def test_a_correct_kernel_whose_gradients_cancel_or_whose_integers_tip_passes(name, capsys):
    kernel, reference, examples = correct_torch.KERNELS[name]
    check(kernel, reference, *examples(), seed=1, max_cases=300)
    assert "300 cases compared" in capsys.readouterr().out


def test_topk_may_break_ties_in_any_way():
    def by_sorting(x, k):
        return [each[..., :k] for each in x.sort(descending=True, stable=True)]

    def with_wrong_indices(x, k):
        return x.topk(k).values, x.topk(k).indices.flip(-1)

    def reference(x, k):
        return x.topk(k)

    check(by_sorting, reference, (randn(4, 8), 3), max_cases=300)
    assert "output 1" in failure(with_wrong_indices, reference, (randn(4, 8), 3))


def test_a_gradient_is_not_judged_once_the_reference_has_overflowed():
    def reference(x, bias):
        return (x * x / (x * x) + bias).relu()

    def clamping(x, bias):
        return (x * x / (x * x) + bias).clamp_min(0)

    example = (torch.full((3,), 300.0).half(), torch.ones(3).half().requires_grad_())
    check(clamping, reference, example, max_cases=2)


def test_a_variance_that_cancels_is_one_finding_with_an_error_that_can_be_seen(cli, tmp_path):
    (tmp_path / "variance.py").write_text(
        "from tests.benchmarks.kernels.wrong import KERNELS\n"
        "kernel, reference, examples = KERNELS['bug_one_pass_variance']\n"
    )
    ran = cli("kernel variance.py --target cpu --seed 1 --max-cases 400 --json")
    (found,) = [each for each in ran.findings if each["severity"] == "major"]
    got = float(found["detail"].partition("got ")[2].partition(";")[0])
    assert not abs(got - float(found["record"]["spot"]["expected"])) < 1e-3


def test_a_script_with_no_main_guard_can_call_it(tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch, npufuzz\n"
        "def kernel(x): return x.clamp(max=5)\n"
        "npufuzz.check_kernel(kernel, lambda x: x + 0, (torch.randn(4),))\n"
    )
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "AssertionError: kernel.module  wrong value" in ran.stderr
    assert ran.stdout.count("limits = {") == 1


def test_the_readmes_kernel_fails_and_its_stored_case_is_no_test_of_its_own(tmp_path):
    source = (ROOT / "docs/examples/test_rms_norm.py").read_text()

    def tested(text):
        (tmp_path / "test_rms_norm.py").write_text(text)
        command = [sys.executable, "-B", "-m", "pytest", "-q", "--import-mode=importlib"]
        return subprocess.run(command, capture_output=True, text=True).stdout

    assert "kernel.rms_norm(float32[1, 3], float32[3])" in tested(source)
    assert "\n1 passed" in tested(
        source.replace("/ BLOCK", "/ width").replace("(64)))", "(64)), max_cases=60)")
    )
