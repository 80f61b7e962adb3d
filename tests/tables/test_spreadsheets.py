"""CSV files and workbooks, as spreadsheets save them."""

import csv
import datetime
import io
import re
import zipfile

import openpyxl
import pytest

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.rows import BadRow
from npufuzz.parent.importers.tables.instructions import Instructions, settings_from
from npufuzz.parent.importers.tables.read import read_entries
from tests.support import ROOT
from tests.tables.support import calls, cases

SAMPLES = ROOT / "tests/samples/table-2"
TEXT = (SAMPLES / "rows.csv").read_text("utf-8")
ROWS = list(csv.reader(io.StringIO(TEXT)))
HEAD = ["op", "dtype", "shape"]


@pytest.fixture(scope="module")
def in_python():
    tables = {
        "nll_loss": """[[[np.float32, 0, [40, 7]], "mean"],
            [[np.float16, 3, [33, 10]], [np.int64, -1, [33]], "sum", 2, [np.float16, -1, [10]]],
            [[torch.bfloat16, -1, [12]], "none", -1]]""",
        "sum": "[[[np.float32, 2, [4, 17]], [0, 1], True]]",
        "add": "[[[np.float16, 29, [3, 16]], [np.float16, -1, [16]], 0.5]]",
    }
    return [case for op, table in tables.items() for case in cases(table, op=op)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


def text_of(rows=ROWS, separator=",", each=str):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([list(map(each, row)) for row in rows])
    return file.getvalue()


def workbook(merged=None, **sheets):
    book = openpyxl.Workbook(write_only=False)
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    book.save(file := io.BytesIO())
    return file.getvalue()


def with_decimal_comma(cell):
    return cell.replace("0.5", "0,5")


def as_float(cell):
    return f"{cell}.0" if re.fullmatch(r"-?\d+", cell) else cell


def as_number(cell):
    return float(cell) if re.fullmatch(r"[-\d.]+", cell) else {"TRUE": True}.get(cell, cell)


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
def test_the_samples_give_the_cases_of_the_python_table(name, in_python):
    assert cases(SAMPLES / name) == in_python


SAVED = {
    "windows.CSV": "\ufeff" + text_of(),
    "old_mac.csv": TEXT.replace("\n", "\r"),
    "semicolons.csv": text_of(separator=";", each=with_decimal_comma),
    "tabs.tsv": text_of(separator="\t"),
    "unicode.txt": text_of(separator="\t").encode("utf-16"),
    "named_separator.csv": "\ufeffsep=;\r\n" + text_of(separator=";"),
    "title.csv": "Cases by op, dtype, shape;;\r\n;;\r\n" + text_of(separator=";"),
    "empty_rows.csv": text_of([[], ROWS[0], [""] * 14, *ROWS[1:], [], ["# end"]]),
    "header_twice.csv": text_of([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "capitals.csv": text_of([[op, *map(str.upper, rest)] for op, *rest in ROWS]),
    "spaces.csv": text_of(each=lambda cell: f"{cell}\u00a0 "),
    "chinese_keyboard.csv": text_of(each=lambda cell: cell.replace(", ", "\uff0c")),
    "floats.csv": text_of(each=as_float),
    "numbered.csv": text_of([[n or "", *row] for n, row in enumerate(ROWS)]),
    "reversed.csv": text_of([row[::-1] for row in ROWS]),
    "floats.XLSX": workbook(a=[["Title"], [], *([as_number(c) for c in row] for row in ROWS)]),
    "sheets.xlsx": workbook(cover=[["Plan"]], a=ROWS[:3], empty=[], b=[ROWS[0], *ROWS[3:]]),
    "merged.xlsx": workbook("A2:A4", a=ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_any_way_of_saving_gives_the_same_cases(saved, name, in_python):
    assert cases(saved(SAVED[name], name)) == in_python


def test_an_encoding_is_named_and_never_guessed(saved, in_python):
    path = saved(TEXT.encode("gbk"))
    with pytest.raises(UsageError, match=r"rows.csv: not UTF-8 .*--encoding gbk"):
        cases(path)
    with pytest.raises(UsageError, match="--encoding takes"):
        cases(path, encoding="gkb")
    assert cases(path, encoding="GBK") == in_python


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("op;dtype;shape;dim\nsum;fp32;3x4;0,1", "sum(float32[3, 4], dim=[0, 1])"),
        ("op;dtype;shape;dim;keepdim\nsum;fp32;(5,);0;1", "sum(float32[5], dim=0, keepdim=True)"),
        ('op,dtype,shape\nabs,fp32,"33,100"', "abs(float32[33, 100])"),
        ("op,dtype,shape\nTorch.Tensor.abs_,fp32,[]", "abs_(float32[])"),
        ("op,dtype,shape,dtype,shape\nadd,fp32,[2],fp16,[1]", "add(float32[2], float16[1])"),
        ("op,dtype,shape2,shape1\nadd,fp32,[1],[2]", "add(float32[2], float32[1])"),
        ("op,dtype,Other Shape,input.shape\nadd,fp32,[1],[2]", "add(float32[2], float32[1])"),
        ("op,dtype,shape,out_shape\nabs,fp32,[2],[2]", "abs(float32[2], out=float32[2])"),
        ("op,dtype,shape,other\nadd,fp32,[2],fp32[2] sliced", "add(float32[2], float32[2] sliced)"),
        ("op;dtype;shape\ncat;fp32;[[2], [3]]", "cat([float32[2], float32[3]])"),
        ("op,dtype,shape,variant\nabs,fp32,[2],In-place", "abs_(float32[2])"),
        ("op,dtype,shape,dtype=\nsum,fp16,[2],FP32", "sum(float16[2], dtype=torch.float32)"),
        ("op,dtype,shape,uplo\neigvalsh,fp32,2x2,u", "eigvalsh(float32[2, 2], UPLO='U')"),
        ("op,dtype,shape,dim\nsum,fp32,[2],None", "sum(float32[2])"),
        (
            "op,dtype,shape,normalized_shape\nlayer_norm,fp32,[2],[2]",
            "layer_norm(float32[2], normalized_shape=[2])",
        ),
    ],
)
def test_a_header_names_tensors_and_options(saved, text, call):
    assert cases(saved(text)) == cases(call)


def test_flags_fill_what_the_sheet_leaves_open(saved):
    path = saved("dtype,shape,dim,Owner\nfp32,[n],,Li\nfp32,2x3,1,Li")
    given = {"settings": settings_from(["n=5", "dim=0"]), "skipped_columns": ("owner",)}
    assert calls(path, op="softmax", **given) == [
        "softmax(float32[5], dim=0)",
        "softmax(float32[2, 3], dim=1)",
    ]


def test_sheets_can_be_chosen_and_one_without_a_header_is_named(saved):
    path, notes = saved(SAVED["sheets.xlsx"], "a.xlsx"), []
    entries = read_entries([str(path)], Instructions(tests=("b",)), notes.append)
    assert [each.within for each in entries] == [f"sheet 'b', row {n}" for n in (2, 3, 4)]
    assert notes == [f"{path}: the sheet 'cover' is not read, since it has no header"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("op,type,size\nabs,fp32,[2]", ": no row names the columns"),
        ("op,dtype,shape\n,,", " has no rows below its header"),
        ("op,dtype,shape,dim,Dim\n", ", row 1: column E (Dim) repeats column D (dim)"),
        ("op,dtype,shape,dtype\n", ", row 1: column D (dtype) has no shape column"),
        ("op,dtype,shape\n\nabs,flaot32,[2]", ", row 3, column B (dtype): unknown dtype"),
        ("op,dtype,shape\nabs,fp32,", ", row 2, column C (shape): it is empty"),
        ("op,dtype,shape\n,fp32,[2]", ", row 2: a row does not say which op"),
        ("op,dtype,shape\nLosses,,", ", row 2: it has no dtype and no shape"),
        ("op,dtype,shape\nabs,fp32,33100", ", row 2, column C (shape): 33100 is a number"),
        ("op;dtype;shape\nabs;fp32;512,4", ", row 2, column C (shape): 512,4 is a number"),
        ("op,dtype,shape\nabs,fp32,03-Apr", ", row 2, column C (shape): '03-Apr' is no shape"),
        ("op,dtype,shape\nabs,fp32,[2, 3]", ", row 2, column C (shape): the brackets"),
        ("op,dtype,shape\nabs,fp32,[2],7", ", row 2, column D: '7' has no heading"),
        ("op,dtype,shape\n#REF!,fp32,[2]", ", row 2, column A (op): it holds the spreadsheet's"),
        ("op;dtype;shape;p\nnorm;fp32;[2];1.000", ", row 2, column D (p): 1.000 can be read in"),
        ('op,dtype,shape,note\nabs,fp32,[2],"a\nabs,fp32,[3],', ": row 2: not valid CSV"),
        ("op,dtype,shape\n<<<<<<< HEAD\n", ": line 2: an unresolved merge conflict"),
    ],
)
def test_a_bad_cell_is_named(saved, text, cause):
    with pytest.raises(UsageError, match=re.escape(f"rows.csv{cause}")):
        cases(saved(text))


@pytest.mark.parametrize(
    ("option", "cell", "cause"),
    [
        ("ignore_indx", "2", "and no ignore_indx: rename the column, or leave it out with --skip"),
        ("reduction", "None", "None may mean two things"),
        ("ignore_index", "3/4/2026", "takes int, not '3/4/2026'"),
        ("ignore_index", "2,5", "it could be 2.5 or [2, 5]"),
    ],
)
def test_an_option_that_the_op_cannot_settle_is_not_guessed(saved, option, cell, cause):
    with pytest.raises(BadRow, match=rf"column D \({option}\): .*{re.escape(cause)}"):
        cases(saved(f"op;dtype;shape;{option}\nnll_loss;fp32;3x4;{cell}"))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (datetime.datetime(2026, 3, 4), "the spreadsheet has made a date"),
        (512.4, "512.4 is a number"),
        (-5, "-5 is a number"),
        ("=D2", "its formula has no stored value"),
        ("#N/A", "it holds the spreadsheet's error #N/A"),
    ],
)
def test_what_a_workbook_has_lost_is_named(saved, shape, cause):
    path = saved(workbook(Plan=[HEAD, ["abs", "fp32", shape]]), "a.xlsx")
    with pytest.raises(UsageError, match=re.escape(f"'Plan', row 2, column C (shape): {cause}")):
        cases(path)


def test_a_formula_gives_its_stored_value_and_a_remark_may_be_anything(saved):
    rows = [[*HEAD, "dim", "Note"], ["sum", "fp32", "=X1", "=X2", datetime.date(2026, 1, 2)]]
    with (
        zipfile.ZipFile(io.BytesIO(workbook(a=rows))) as old,
        zipfile.ZipFile(path := saved(b"", "a.xlsx"), "w") as new,
    ):
        for name in old.namelist():
            part = re.sub(
                rb"><f>X1</f><v ?/?>(</v>)?", b' t="str"><f>X1</f><v>[7]</v>', old.read(name)
            )
            new.writestr(name, part.replace(b"><f>X2</f>", b' t="str"><f>X2</f>'))
    assert calls(path) == ["sum(float32[7])"]


@pytest.mark.parametrize(
    ("name", "cause"), [("a (1).XLS", "save it as .xlsx"), ("a.xlsx", "old .xls")]
)
def test_an_old_workbook_is_named(saved, name, cause):
    with pytest.raises(UsageError, match=cause):
        cases(saved(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504), name))


def test_python_that_mentions_the_columns_is_no_sheet(saved):
    text = (
        "# op, dtype, shape\nrows = [[np.float32, -1, [2]]]\nfor n, dtype, shape, m in x:\n  pass"
    )
    assert calls(saved(text, "rows.txt"), op="abs") == ["abs(float32[2])"]
