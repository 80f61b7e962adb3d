"""The gaps of Triton's interpreter that the target `triton` closes."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.language.extra.libdevice import j0, tanh

import npufuzz
from npufuzz.common.model.errors import CannotExpress, OutOfBounds
from npufuzz.worker.targets.interpreter.launching import Run, running

npufuzz.interpret_triton()


@triton.jit
def mapped(x, out, count, scalar, function: tl.constexpr):
    places = tl.arange(0, 8)
    tl.store(out + places, function(tl.load(x + places, places < count), scalar), places < count)


def apply(function, x, scalar=0):
    out = torch.empty_like(x)
    mapped[(1,)](x, out, len(x), scalar, function)
    return out


X = torch.tensor([0.3, -1.7, 2.5, 9.1, -0.01, 4.0, 0.0, -3.0])


def test_bfloat16_is_computed_and_rounded_as_torch_does():
    @triton.jit
    def square_and_add(x, scalar):
        return (x * x).to(tl.float32) + scalar

    x = X.bfloat16()
    assert torch.equal(apply(square_and_add, x, 0.37), ((x * x).float() + 0.37).bfloat16())


def test_and_or_not_and_max_work_element_by_element():
    @triton.jit
    def picked(x, scalar):
        return tl.where((x > 0 and not x > 5) or -2 < x < -1, max(x, 1.0), 7.0)

    assert apply(picked, X).tolist() == [1, 1, 2.5, 7, 7, 4, 7, 7]


def test_a_float_argument_and_a_loops_variable_are_tensors():
    @triton.jit
    def added(x, scalar):
        for step in range(1, 3):
            x += scalar.to(tl.float32) * step.to(tl.float32)
        return x

    assert_close(apply(added, X, 0.5), X + 1.5)


def test_libdevice_computes_or_says_that_it_cannot():
    @triton.jit
    def known(x, scalar):
        return tanh(x)

    @triton.jit
    def unknown(x, scalar):
        return j0(x)

    assert_close(apply(known, X), X.tanh())
    with pytest.raises(CannotExpress, match="lacks libdevice's j0"):
        apply(unknown, X)


@triton.jit
def _larger(first, second):
    if first > second:
        return first
    return second


def test_reductions_and_scans_take_any_combining_function():
    @triton.jit
    def running_maximum(x, scalar):
        return tl.associative_scan(x, 0, _larger)

    @triton.jit
    def from_the_end(x, scalar):
        return tl.cumsum(x, 0, reverse=True) + x.argmax(0) + tl.reduce(x, 0, _larger)

    assert_close(apply(running_maximum, X), X.cummax(0).values)
    assert_close(apply(from_the_end, X), X.flip(0).cumsum(0).flip(0) + 3 + 9.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_atomic_sum_adds_every_term_at_one_address(dtype):
    @triton.jit
    def count(out):
        tl.atomic_add(out + tl.arange(0, 8) % 2, tl.full((8,), 1, out.dtype.element_ty))

    count[(3,)](out := torch.zeros(2, dtype=dtype))
    assert out.tolist() == [12, 12]


@pytest.mark.parametrize(
    ("sizes", "message"), [((5, 8), r"reads x\[7\]"), ((8, 0), r"writes out\[0\]")]
)
def test_an_access_outside_a_storage_is_stopped_and_placed(sizes, message):
    @triton.jit
    def same(x, scalar):
        return x

    with pytest.raises(OutOfBounds, match=message + r".*in mapped at test_interpreter.py:\d"):
        mapped[(1,)](*map(torch.ones, sizes), 8, 0, same)


@triton.jit
def note_program(out):
    tl.store(out, tl.program_id(0))


def test_programs_run_from_the_last_unless_told_otherwise():
    out = torch.zeros(1, dtype=torch.int32)
    note_program[(3,)](out)
    assert out.item() == 0
    with running(Run(ascending=True)):
        note_program[(3,)](out)
    assert out.item() == 2


def test_a_long_grid_is_given_up_after_its_first_program():
    with running(run := Run(max_steps=1000)), pytest.raises(CannotExpress, match="max_steps"):
        note_program[(10_000,)](torch.zeros(1, dtype=torch.int32))
    assert run.steps < 20


def test_every_configuration_of_an_autotuner_gets_its_turn():
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2, 4)], key=[])
    @triton.jit
    def note_block(out, count, BLOCK: tl.constexpr):
        tl.store(out, BLOCK)

    def block(count):
        note_block[(1,)](out := torch.zeros(1), count)
        return out.item()

    assert {block(count) for count in range(20)} == {1, 2, 4}
    with running(run := Run(config=1)):
        assert {block(count) for count in range(5)} == {2}
    assert run.tuned[0] == "BLOCK=2"


def test_an_error_that_the_compiler_would_raise_is_told_from_a_gap():
    @triton.jit
    def odd_block(x, scalar):
        return x + tl.arange(0, 3)

    @triton.jit
    def assembly(x, scalar):
        return tl.inline_asm_elementwise("", "=r,r", [x], tl.float32, True, 1)

    with pytest.raises(ValueError, match="power of 2"):
        apply(odd_block, X)
    with pytest.raises(CannotExpress, match="the interpreter fails"):
        apply(assembly, X)


def test_a_kernel_that_is_defined_inside_a_test_is_fuzzed(tmp_path):
    @triton.jit
    def unmasked(x, out, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), -tl.load(x + tl.arange(0, BLOCK)))

    def kernel(x):
        out = torch.empty(len(x), dtype=x.dtype)
        unmasked[(int(np.sign(len(x))),)](x.contiguous(), out, triton.next_power_of_2(len(x)))
        return out

    with pytest.raises(AssertionError, match=r"(?s)out of bounds.*on triton.*float32\[3\]"):
        npufuzz.check_kernel(kernel, torch.neg, (torch.randn(8),), corpus=tmp_path)
