import json
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npufuzz_strategies as nst
from npufuzz.common.edits.tensors import readable
from npufuzz.common.stored.case_format import StoredCase, case_id, encode
from npufuzz.parent.corpus.case_file import CaseFile, read_case_file
from npufuzz.parent.corpus.files import DamagedFile
from npufuzz_strategies.model.case import Tensor
from npufuzz_strategies.model.formats import FORMATS
from npufuzz_strategies.model.values import values_of
from npufuzz_strategies.registry import catalogue
from tests.support import one_step, write_case

SMALL = one_step("abs", {"input": Tensor((2,), "float32", (1.0, -2.0))})


def through_json(case):
    return StoredCase.model_validate(json.loads(json.dumps(encode(case), allow_nan=False))).decode()


@given(st.data(), st.sampled_from(sorted(catalogue())), st.booleans())
def test_a_case_survives_its_file(data, op, literal):
    case = data.draw(nst.cases(op, formats=list(FORMATS), max_elements=300))
    case = readable(case) if literal else case
    loaded = through_json(case)
    assert case_id(loaded) == case_id(case)
    assert loaded.steps == case.steps
    for name, tensor in case.tensors.items():
        assert values_of(loaded.tensors[name]).tobytes() == values_of(tensor).tobytes()
        assert (loaded.tensors[name].view, loaded.tensors[name].format) == (
            tensor.view,
            tensor.format,
        )


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float64", (math.nan, -0.0, 0.0, math.inf, 5e-324, 0.1)),
        ("bfloat16", (1.0078125, 3.3895313892515355e38, 9.183549615799121e-41)),
        ("float16", (65504.0, 2.0**-24)),
        ("int64", (2**63 - 1, -(2**63), 2**53 + 1)),
    ],
)
def test_literals_are_bit_exact(dtype, values):
    loaded = through_json(one_step("abs", {"input": Tensor((len(values),), dtype, values)}))
    code = f"{len(values)}{'q' if dtype == 'int64' else 'd'}"
    assert values_of(loaded.tensors["input"]).tobytes() == struct.pack(code, *values)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_or_typed_by_hand_is_the_same_case(tmp_path, encoding):
    text = """{"case": {"steps": [{"args": [{"tensor": "input"}], "op": "abs", "kwargs": {}}],\r
        "tensors": {"input": {"dtype": "float32", "values": [1, -2], "shape": [2]}}},\r
        "format_version": 2}"""
    (path := tmp_path / "typed.json").write_bytes(text.encode(encoding))
    assert read_case_file(path).id == case_id(SMALL)


def test_an_edited_case_still_answers_to_the_id_in_its_file(tmp_path):
    path = write_case(tmp_path / "case.json", SMALL)
    path.write_text(path.read_text().replace("-2.0", "-3.0"))
    assert read_case_file(path).ids[1:] == (case_id(SMALL),)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format_version": 3', '"format_version": 6', "version 6 is newer"),
        ('"format_version": 3,', "", "no format_version"),
        ('"case": {', '"case": {{', "not valid JSON"),
        ('"shape"', '"shpae": 1, "shape"', "input.shpae: unknown key"),
        ('"float32"', '"__import__"', "unknown dtype"),
        ('"float32"', '"int8"', "int8 cannot hold"),
        ("[2]", "[3]", "needs 1 or 3 values"),
        ("[2]", "[-2]", "negative"),
        ("-2.0", '"two"', "not a number"),
        ('{"tensor": "input"}', '{"tensor": "other"}', "unknown tensor 'other'"),
        ('{"tensor": "input"}', '{"torch": "load"}', "unknown torch name"),
        ('"abs"', '"../abs"', "op"),
        ('"op"', '"kwargs": {"a=1)#": 1}, "op"', "a name takes letters"),
        ('"dtype"', '"view": {"strides": [1000000000000]}, "dtype"', "the limit is 134,217,728"),
        ('"dtype"', '"format": "NDC1HWC0", "dtype"', "cannot hold rank 1"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, old, new, cause):
    text = CaseFile(SMALL).text()
    assert old in text
    (path := tmp_path / "damaged.json").write_text(text.replace(old, new, 1))
    with pytest.raises(DamagedFile, match=f"damaged.json: .*{cause}"):
        read_case_file(path)
