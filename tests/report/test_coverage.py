"""The reports say what was tested of each op, and what was not."""

import json
from pathlib import Path

import pytest

from npufuzz.common.model.profile import Profile
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.oracle.resolution import Resolution
from npufuzz_strategies.model.case import Recipe, Tensor
from tests.support import needs_sim, one_step

CALLS = (
    "softmax(float16[3, 256] ND, dim=-1)",
    "softmax(float16[1, 2, 3, 70000] NCHW, dim=1)",
    "softmax(float32[2, 257], dim=-1)",
)


def coverage_in(path):
    return json.loads(Path(path).read_text())["by_target"]["sim"]["coverage"]["softmax"]


@needs_sim
def test_sizes_and_formats_are_counted_holes_are_named_and_reports_add_up(cli):
    assert cli("check --target sim --json a.json", *CALLS).status == 0
    own = coverage_in("a.json")
    assert own["sizes"]["input"]["last"] == {
        "float32": {"257-1024": 1},
        "float16": {"65-256": 1, "65537-": 1},
    }
    assert own["sizes"]["input"]["dim"]["float16"] == {"2-4": 1, "65-256": 1}
    assert [own["formats"][name] for name in ("ND", "NCHW", "not cast", "NC1HWC0")] == [1, 1, 1, 0]
    assert own["largest"]["elements"] == 420_000 and "70000" in own["largest"]["call"]
    assert 0 < own["smallest_error"]["results"]["float32"] < 1e-3
    assert {
        "no case in the variant backward",
        "float16: no size of 1 to 64 or of 257 to 65,536 in the last axis of input",
    } <= set(own["holes"])

    cli("check --target sim --json b.json", "softmax(float16[300], dim=0)")
    assert cli("merge a.json b.json --json both.json").status == 0
    both = coverage_in("both.json")
    assert both["sizes"]["input"]["last"]["float16"] == {"65-256": 1, "257-1024": 1, "65537-": 1}
    assert (both["dtypes"]["float16"], both["dtypes"]["bfloat16"]) == (3, 0)


@needs_sim
def test_a_dtype_that_the_target_lacks_is_no_hole(cli):
    cli("check --target sim --target-option chip=Ascend910A --json a.json", CALLS[0])
    dtypes = coverage_in("a.json")["dtypes"]
    assert dtypes["float32"] == 0 and "bfloat16" not in dtypes


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("op", ["exp", "mm"])
def test_the_least_error_is_caught_and_a_fifth_of_it_is_not(op, dtype):
    x = Tensor((8, 8), dtype, Recipe("uniform", 0.5, 2))
    reference = Reference(one_step(op, {"input": x, **({"mat2": x} if op == "mm" else {})}))
    ((key, error),) = Resolution(Profile(), ()).of(reference)

    def fails(share):
        (own,), (wide,) = reference.outputs, reference.wide
        wrong = own.holding((wide.tensor * (1 + share)).to(own.tensor.dtype))
        return Judgement(reference, Observation([wrong], {}, {}), Profile()).failure is not None

    assert key == (dtype, False)
    assert fails(1.1 * error) and not fails(error / 5)
