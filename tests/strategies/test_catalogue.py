import itertools
import re
from dataclasses import replace

import pytest
import torch

from npufuzz.common.model.captured_calls import Call, Operand
from npufuzz.worker.builders.captures.matching import has_an_op, match
from npufuzz_strategies.generate import invalid_inputs
from npufuzz_strategies.generate.streams import batch_cases
from npufuzz_strategies.model.formats import FORMATS
from npufuzz_strategies.model.layouts import Layout
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.torch_tensors import runs_on_cpu
from tests.support import ROOT

SPACE = SearchSpace(formats=tuple(FORMATS), max_elements=512, int32_indices=True)


def drawn(op, count, space=SPACE, seed=0, index=0):
    return list(itertools.islice(batch_cases(seed, op, index, space), count))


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


def test_a_batch_depends_on_seed_op_and_index_alone():
    first = repr(drawn("add", 16))
    assert repr(drawn("add", 16, index=1)) != first
    assert repr(drawn("add", 16, seed=1)) != first
    assert repr(drawn("add", 16)) == first


def test_values_only_keeps_the_signature():
    cases = drawn("mul", 3, SearchSpace(values_only=True, max_elements=512))
    signatures = {repr([(t.shape, t.dtype, t.view) for t in c.tensors.values()]) for c in cases}
    assert len(signatures) == 1
    assert len(set(map(repr, cases))) > 1


def test_every_core_aten_op_is_covered():
    packets = (getattr(torch.ops.aten, name) for name in aten_names())
    core = {
        packet.__name__
        for packet in packets
        if any(torch.Tag.core in getattr(packet, each).tags for each in packet.overloads())
    }
    covered = {name for spec in catalogue().values() for name in (spec.name, *spec.aten)}
    assert len(core) > 150
    assert core - covered == set()
    assert len(catalogue()) >= 250


def aten_names():
    names = torch._C._dispatch_get_all_op_names()
    return {name[6:].partition(".")[0] for name in names if name.startswith("aten::")}


def test_operands_come_in_every_form():
    cases = drawn("mul", 1500)
    tensors = [tensor for case in cases for tensor in case.inputs.values()]
    assert any(t.host and t.view and t.view.offset for t in tensors)
    assert any(len(t.shape) == 4 and Layout.of(t).order == (0, 2, 3, 1) for t in tensors)
    assert any(t.dtype == "complex64" for t in tensors)
    assert any(len({t.dtype for t in case.inputs.values()}) == 2 for case in cases)
    assert any(case.step.args[0] == case.step.args[1] for case in cases)
    assert any(case.tensors[name].shape == (0,) for case in cases for name in case.step.out)
    wanting = {tuple(t.requires_grad for t in case.inputs.values()) for case in cases}
    assert wanting >= {(True, True), (True, False), (False, True)}
    assert any(case.tensors[name].view for case in cases for name in case.step.companions())


def test_a_signature_comes_again_with_other_values():
    def signature(case):
        return case.step, [replace(tensor, values=()) for tensor in case.tensors.values()]

    pairs = itertools.pairwise(drawn("addmm", 300))
    assert sum(a != b and signature(a) == signature(b) for a, b in pairs) >= 5


def test_chosen_dtypes_hold_for_operands_that_an_op_fixes():
    cases = drawn("copy", 400, SearchSpace(dtypes=("float32",), max_elements=64))
    assert {tensor.dtype for case in cases for tensor in case.tensors.values()} == {"float32"}


def test_a_format_that_was_asked_for_also_comes_beside_a_host_operand():
    cases = drawn(
        "add", 400, SearchSpace(formats=("NC1HWC0",), formats_requested=True, max_elements=64)
    )
    hosted = [case for case in cases if any(each.host for each in case.tensors.values())]
    assert hosted
    assert all(any(each.format for each in case.tensors.values()) for case in hosted)


def test_a_bad_size_that_the_cpu_does_not_check_is_left_out(monkeypatch):
    monkeypatch.setattr(invalid_inputs, "_SHARE_WITH_BAD_SIZE", 0.99)
    space = SearchSpace(max_elements=64, variants=("functional",), invalid_inputs=True)
    cases = drawn("scaled_dot_product_attention", 400, space)
    lengths = [
        {c.tensors[name].shape[-2] for name in ("key", "value") if name in c.tensors} for c in cases
    ]
    unequal = [case for case, each in zip(cases, lengths, strict=True) if len(each) > 1]
    assert unequal
    assert not any(map(runs_on_cpu, unequal))


def test_packed_attention_takes_no_empty_sequence():
    def attend(ends):
        tensors = [torch.ones(2, 1, 1)] * 3
        lengths = {"actual_seq_qlen": ends, "actual_seq_kvlen": ends}
        return catalogue()["npu_fusion_attention"].reference(*tensors, 1, "TND", **lengths)

    assert attend((1, 2)).shape == (2, 1, 1)
    with pytest.raises(ValueError):
        attend((2, 2))


def test_the_ops_that_the_manual_calls_not_covered_are_not():
    page = (ROOT / "docs/reference/not-covered.md").read_text()
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE)))
    assert "_scaled_mm_v2" in listed
    assert [name for name in listed if has_an_op(f"aten::{name}")] == []


@pytest.mark.parametrize(
    ("name", "options", "op"),
    [
        ("aten::norm.Scalar", {"p": 1}, "norm"),
        ("torch.linalg.norm", {}, "vector_norm"),
        ("torch.linalg.norm", {"ord": 1, "dim": 0}, "vector_norm"),
        ("torch.linalg.norm", {"ord": 1}, "matrix_norm"),
    ],
)
def test_a_captured_norm_is_matched_to_the_op_that_computes_it(name, options, op):
    assert match(Call(name, (Operand(shape=(2, 3), dtype="float32"),), options)).spec.name == op
