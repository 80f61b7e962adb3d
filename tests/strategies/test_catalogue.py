import itertools
import subprocess
import sys

import pytest

from npufuzz_strategies.space import Space
from npufuzz_strategies.storage_formats import FORMATS
from npufuzz_strategies.units import unit_cases

SPACE = Space(formats=tuple(FORMATS), max_elements=512, int32_indices=True)


def drawn(op, count, space=SPACE, seed=0, index=0):
    return list(itertools.islice(unit_cases(seed, op, index, space), count))


@pytest.mark.parametrize("op", ["nll_loss", "cross_entropy"])
def test_classification_losses_are_covered_in_depth(op):
    cases = drawn(op, 1500)
    assert {len(case.tensors["input"].shape) for case in cases} == {1, 2, 3, 4, 5}
    assert {case.step.kwargs.get("reduction") for case in cases} == {None, "mean", "sum", "none"}
    assert {"weight" in case.tensors for case in cases} == {True, False}
    assert {case.tensors["target"].device_dtype for case in cases} == {None, "int32"}
    assert any(case.tensors["target"].shape == () for case in cases)
    assert any("label_smoothing" in case.step.kwargs for case in cases) == (op == "cross_entropy")


def test_linear_takes_ranks_one_to_four_with_and_without_bias():
    seen = {(len(c.tensors["input"].shape), "bias" in c.tensors) for c in drawn("linear", 600)}
    assert seen == set(itertools.product((1, 2, 3, 4), (True, False)))


def test_a_unit_depends_on_seed_op_and_index_alone():
    first = repr(drawn("add", 16))
    assert repr(drawn("add", 16, index=1)) != first
    assert repr(drawn("add", 16, seed=1)) != first
    assert repr(drawn("add", 16)) == first


def test_values_only_keeps_the_signature():
    cases = drawn("mul", 4, Space(values_only=True))
    signatures = {repr([(t.shape, t.dtype, t.view) for t in c.tensors.values()]) for c in cases}
    assert len(signatures) == 1
    assert len(set(map(repr, cases))) > 1


def test_constants_in_local_source_do_not_reach_the_draws(tmp_path):
    (tmp_path / "triggers.py").write_text("TRIGGER = 987_654_321\n")
    program = """
import random, triggers
from hypothesis import strategies as st
from npufuzz_strategies.sampling import sample
source, numbers = random.Random(0), st.integers(987_000_000, 988_000_000)
print(sum(sample(numbers, source) == triggers.TRIGGER for _ in range(1000)))
"""
    ran = subprocess.run([sys.executable, "-Bc", program], cwd=tmp_path, capture_output=True)
    assert ran.stdout == b"0\n", ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["triggers.py"]
