import pytest

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.rows import BadRow
from npufuzz.common.text.wording import call_text
from npufuzz.parent.importers.tables.instructions import (
    columns_from,
    settings_from,
    values_from,
)
from npufuzz_strategies import to_torch
from tests.support import ROOT
from tests.tables.support import calls, cases

SAMPLES = ROOT / "tests/samples/table-1"
ROWS = [
    "nll_loss(float32[40, 7] NCHW, int64[40], reduction='mean')",
    "nll_loss(float16[33, 10] NC1HWC0, int64[33], reduction='sum', ignore_index=2)",
    "nll_loss(bfloat16[12], int64[], reduction='none', ignore_index=-1)",
]


@pytest.mark.parametrize("name", ["rows.txt", "rows.json"])
def test_the_sample_tables_open(name):
    assert calls(SAMPLES / name, op="nll_loss") == ROWS


def test_the_sample_calls_open_and_print_as_they_are_read():
    printed = calls(SAMPLES / "calls.txt")
    assert printed == [
        "nll_loss(float16[33, 10] NC1HWC0, int64[33] as int32, ignore_index=2)",
        "softmax(float32[4, 17] transposed, dim=0).backward(float32[4, 17])",
        "add(int32[5], int32[5], alpha=3, out=int32[5] sliced)",
        "mul_(float16[2, 3], 0.5)",
    ]
    assert [calls(each)[0] for each in printed] == printed


def test_a_test_file_gives_the_rows_of_its_loops():
    assert len(calls(SAMPLES / "suite.py", op="amax")) == 6
    assert calls(SAMPLES / "suite.py", op="amax", tests=("*single",)) == [
        f"amax(float32[3, 4] ND, dim={dim})" for dim in (0, 1)
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "".join(f"\t\t{line}\n\n" for line in text.splitlines()),
        lambda text: "\n".join(text.splitlines()[2:-1]),
    ],
    ids=["windows", "indented", "only rows"],
)
def test_a_pasted_table_reads_the_same(tmp_path, saved):
    (path := tmp_path / "rows.txt").write_bytes(saved((SAMPLES / "rows.txt").read_text()).encode())
    assert calls(path, op="nll_loss") == ROWS


def test_a_file_is_never_run(tmp_path):
    witness = tmp_path / "ran"
    text = f"import os\nos.mkdir({str(witness)!r})\nrows = [[np.float32, 0, [2]]]"
    (path := tmp_path / "rows.py").write_text(text)
    assert calls(path, op="abs") == ["abs(float32[2] NCHW)"]
    assert not witness.exists()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("[np.flaot32, 0, [2]]", "did you mean float32"),
        ("[np.float32, 99, [2]]", "unknown format 99"),
        ("[np.float32, 0, [-2]]", "whole numbers"),
        ("[np.float32, 32, [2]]", "cannot hold a tensor of rank 1"),
        ("[np.float32, 0, [width]]", "--set width="),
        ("[np.float32, 0, sizes()]", "is code"),
        ("[np.float32, 0, [2 ** 2 ** 40]]", "too large"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, cause):
    (path := tmp_path / "rows.py").write_text(f"shape_format = [\n[np.float32, 0, [2]],\n{row}]")
    with pytest.raises(UsageError, match=f"rows.py, line 3: .*{cause}"):
        calls(path, op="abs")


def test_a_column_that_two_keywords_take_is_not_guessed():
    row = "[[np.float32, 0, [1, 2, 8, 8]], [np.float32, 0, [2, 2, 3, 3]], None, 2]"
    with pytest.raises(BadRow, match=r"could be .*stride.*--columns"):
        calls(row, op="conv2d")
    (call,) = calls(row, op="conv2d", columns=columns_from("input,weight,_,stride"))
    assert call.endswith("stride=2)")


def test_a_column_can_make_two_operands_or_the_out_tensor():
    row = "[[np.float32, 0, [4]], [np.float32, 2, [4]]]"
    (case,) = cases(row, op="add", columns=columns_from("input+other,out"))
    assert call_text(case) == "add(float32[4] NCHW, float32[4] NCHW, out=float32[4] ND)"
    assert case.tensors["input"].values != case.tensors["other"].values


def test_set_gives_names_and_parameters_each_of_their_values():
    settings = settings_from(["n=2", "n=3", "dim=0"])
    assert calls("softmax(float32[n])", settings=settings) == [
        "softmax(float32[2], dim=0)",
        "softmax(float32[3], dim=0)",
    ]


def test_a_row_has_the_range_of_values_that_it_was_released_with():
    (case,) = cases("cumprod(float32[50], dim=0)")
    assert (case.tensors["input"].values.low, case.tensors["input"].values.high) == (0.5, 1.5)


def test_values_keep_their_range_and_targets_stay_classes():
    (case,) = cases("nll_loss(float32[200, 5], ignore_index=-7)", values=values_from(["40:50"]))
    scores, targets = (to_torch(case.tensors[name], "cpu") for name in ("input", "target"))
    assert 40 <= scores.min() < scores.max() <= 50
    assert set(targets.tolist()) == {-7, 0, 1, 2, 3, 4}


FACTORS = "import itertools\ndtypes = [np.float16, np.float32]\nshapes = [[2], [3, 4]]\n"


@pytest.mark.parametrize(
    "text",
    [
        "for item in itertools.product(dtypes, [-1], shapes):\n    run(item)",
        "for dtype, shape in product(dtypes, shapes):\n    results.append(run(dtype, shape))",
        "shape_format = list(itertools.product(dtypes, [-1], shapes))",
        "rows = itertools.product(*[dtypes, shapes])\nfor row in rows:\n    run(row)",
        "shape_format = [[d, -1, s] for d, s in itertools.product(dtypes, shapes)]",
        "for d, s in itertools.product(dtypes, shapes):\n    shape_format = [[d, -1, s]]",
        "rows = []\nfor d, s in itertools.product(dtypes, shapes):\n    rows.append([d, -1, s])",
    ],
)
def test_a_product_gives_each_row_once(tmp_path, text):
    (path := tmp_path / "test_abs.py").write_text(FACTORS + text)
    assert calls(path, op="abs") == [
        f"abs({dtype}{shape})" for dtype in ("float16", "float32") for shape in ([2], [3, 4])
    ]


def test_a_product_adds_columns_to_a_table(tmp_path):
    table = "import itertools\nshape_format = [[[np.float32, -1, [3, 4]], 1]]\n"
    loop = "for item, keep in itertools.product(shape_format, [True, False]):\n    run(item, keep)"
    (path := tmp_path / "test_sum.py").write_text(table + loop)
    assert calls(path, op="sum") == [
        f"sum(float32[3, 4], dim=1, keepdim={keep})" for keep in (True, False)
    ]


@pytest.mark.parametrize(
    ("factors", "cause"),
    [("dtypes, random_shapes()", "is code"), ("dtypes, shapes, repeat=40", "more than 500,000")],
)
def test_a_product_that_cannot_be_read_is_not_left_out(tmp_path, factors, cause):
    loop = f"for item in itertools.product({factors}):\n    run(item)"
    (path := tmp_path / "test_abs.py").write_text(FACTORS + loop)
    with pytest.raises(UsageError, match=f"line 4: .*{cause}"):
        calls(path, op="abs")


@pytest.mark.parametrize(
    ("op", "flags", "given"),
    [
        ("softmax", "--set dim=VALUE", ["dim=0"]),
        ("topk", "--set k=VALUE", ["k=2"]),
        ("layer_norm", "--set normalized_shape=VALUE", ["normalized_shape=[4]"]),
        ("mm", "--set 'mat2=DTYPE[SHAPE]'", ["mat2=float32[4, 2]"]),
    ],
)
def test_a_missing_argument_names_the_flag_that_supplies_it(op, flags, given):
    with pytest.raises(BadRow) as raised:
        calls("[np.float32, -1, [3, 4]]", op=op)
    assert flags in str(raised.value)
    assert calls("[np.float32, -1, [3, 4]]", op=op, settings=settings_from(given))


def test_a_keyword_with_a_default_is_not_asked_for():
    assert calls("cat([float32[2], float32[3]])") == ["cat([float32[2], float32[3]])"]
