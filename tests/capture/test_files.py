"""Reading captures and msprobe's dumps."""

import json
import math
from pathlib import Path

import pytest

from npufuzz.common.model.captured_calls import Contents
from npufuzz.common.text.wording import call_text
from npufuzz.parent.importers.captures.capture_file import capture_text, read_calls
from npufuzz.worker.builders.captures.cases import case_of
from tests.support import ROOT

CAPTURE = ROOT / "tests/samples/capture-1/tiny_model.json"
DUMP = Path(__file__).with_name("dump.json")


def test_a_version_1_capture_opens_whole():
    stored = json.loads(CAPTURE.read_text())
    assert json.loads(capture_text(read_calls(CAPTURE), {}))["calls"] == stored["calls"]


def test_a_dump_gives_its_distinct_calls_with_their_gradients():
    calls = [
        each
        for each in read_calls(DUMP)
        if each.name not in ("F.dropout", "Distributed.all_reduce")
    ]
    assert [call_text(case_of(call)) for call in calls] == [
        "embedding(int64[2, 9], float16[700, 48])",
        "linear(float16[2, 9, 48], float16[96, 48])",
        "linear(float16[2, 9, 48], float16[96, 48]).backward(float16[2, 9, 96])",
        "mul(float16[2, 9, 48], 0.5)",
        "add_(float16[2, 9, 48], float16[48])",
        "permute(float16[2, 9, 48], dims=[0, 2, 1])",
        "to(float16[2, 9, 48], dtype=float32)",
        "softmax(float32[2, 9, 9], dim=-1, dtype=float32)",
        "conv2d(float16[1, 3, 20, 20], float16[8, 3, 3, 3], stride=[2, 2], padding=[1, 1])",
        "cross_entropy(float32[18, 700], int64[18])",
        "cross_entropy(float32[18, 700], int64[18]).backward(float32[])",
    ]
    assert (calls[1].count, calls[1].args[0].contents.range) == (2, (-7, 2.5))
    assert calls[7].args[0].contents == Contents((-6, 6), (-math.inf,))


def test_a_dump_that_msprobe_26_2_wrote_gives_every_call_both_ways():
    calls = read_calls(DUMP.with_name("dump_by_msprobe.json"))
    expected = {
        "linear(float32[2, 9, 48], float32[20, 48])": "[2, 9, 20]",
        "masked_fill(float32[2, 9, 20], bool[9, 20], -inf)": "[2, 9, 20]",
        "softmax(float32[2, 9, 20], dim=-1, dtype=float32)": "[2, 9, 20]",
        "sum(float32[2, 9, 20], dim=1)": "[2, 20]",
        "nll_loss(float32[2, 20], int64[2])": "[]",
    }
    assert [call_text(case_of(call)) for call in calls] == [
        text
        for forward, shape in expected.items()
        for text in (forward, f"{forward}.backward(float32{shape})")
    ]


@pytest.mark.parametrize("path", [CAPTURE, DUMP], ids=lambda path: path.name)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(path, encoding, tmp_path):
    (saved := tmp_path / "saved.json").write_text(path.read_text(), encoding, newline="\r\n")
    assert repr(read_calls(saved)) == repr(read_calls(path))


def test_a_dumps_numbers_have_the_types_that_it_names(tmp_path):
    text = DUMP.read_text().replace('"value": 2.0', '"value": 2').replace(": -1}", ": -1.0}")
    (saved := tmp_path / "dump.json").write_text(text)
    assert text != DUMP.read_text() and repr(read_calls(saved)) == repr(read_calls(DUMP))


def one_call(**tensor):
    operand = {"dtype": "float32", "shape": [2], **tensor}
    return {"format_version": 1, "calls": [{"name": "torch.abs", "args": [operand]}]}


BAD = {
    "not valid JSON": '{"format_version": 1, "calls": [',
    "neither the format_version": [1],
    "newer than this npufuzz reads": {"format_version": 2, "calls": []},
    "holds no calls": {"format_version": 1, "calls": []},
    "`npufuzz replay` runs": {"format_version": 3, "case": {}},
    "calls.0 (torch.abs): shape.0": one_call(shape=[-2]),
    "strides [1, 1] do not fit": one_call(strides=[1, 1]),
    "ends before it starts": one_call(range=[2, 1]),
    "should be a finite number": one_call(range=[math.nan, 1]),
    "rnage: unknown key": one_call(rnage=[1, 2]),
    "a dump of mindspore": {"framework": "mindspore", "data": {}},
    '"level": "L1"': {"level": "L0", "data": {"Module.fc.Linear.forward.0": {}}},
    "Torch.abs.0.forward: shape": {
        "data": {"Torch.abs.0.forward": {"input_args": [{"type": "torch.Tensor", "dtype": "x"}]}}
    },
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_with_its_cause(cli, cause):
    content = BAD[cause]
    Path("bad.json").write_text(content if isinstance(content, str) else json.dumps(content))
    ran = cli("fuzz --target cpu --from bad.json")
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith("error: bad.json: ") and cause in ran.err


def test_a_dumps_fused_ops_and_casts_may_have_positional_options(tmp_path):
    def tensor(*shape, dtype="float16"):
        return {"type": "torch.Tensor", "dtype": f"torch.{dtype}", "shape": shape}

    def plain(value):
        return {"type": type(value).__name__, "value": value}

    x, heads = tensor(4, 32), [tensor(8, 1, 32)] * 3
    band = {"pre_tockens": plain(65536), "next_tockens": plain(0), "keep_prob": plain(1.0)}
    data = {
        "NPU.npu_rms_norm.0.forward": {"input_args": [x, tensor(32), plain(1e-5)]},
        "NPU.npu_swiglu.0.forward": {"input_args": [x, plain(0)]},
        "NPU.npu_fusion_attention.0.forward": {
            "input_args": [*heads, plain(2), plain("SBH")],
            "input_kwargs": band,
        },
        "Tensor.to.0.forward": {"input_args": [x, {}], "output": [tensor(4, 32, dtype="float32")]},
        "Tensor.to.1.forward": {"input_args": [x, {}, {}], "output": [tensor(4, 32, dtype="int8")]},
    }
    (path := tmp_path / "dump.json").write_text(json.dumps({"level": "L1", "data": data}))
    assert [call_text(case_of(call)) for call in read_calls(path)] == [
        "npu_rms_norm(float16[4, 32], float16[32], epsilon=1e-05)",
        "npu_swiglu(float16[4, 32], dim=0)",
        "npu_fusion_attention(float16[8, 1, 32], float16[8, 1, 32], float16[8, 1, 32], "
        "head_num=2, input_layout='SBH')",
        "to(float16[4, 32], dtype=float32)",
        "to(float16[4, 32], device=device, dtype=int8)",
    ]
