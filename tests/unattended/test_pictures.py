"""Growing a case for its picture makes nothing that is too large to draw."""

import pytest

from npufuzz.common.edits import tensors
from npufuzz.common.edits.roles import Roles
from npufuzz.parent.engine.attachments.enlarge import enlarged
from npufuzz.worker.op_metadata import describe_ops
from npufuzz_strategies.model.case import Tensor
from npufuzz_strategies.spec.schema import OpSchema
from tests.support import one_step


def grown(shape, values):
    """The result's shape in the end, and the sizes of the cases that ran."""
    tried = []

    def trial(case):
        tried.append(case.elements)
        return case, case.tensors["input"].shape

    case = one_step("abs", {"input": Tensor(shape, "float32", values)})
    return enlarged(case, Roles(describe_ops()["abs"], OpSchema()), trial)[1], tried


def test_equal_sizes_do_not_grow_into_millions_of_literal_values(monkeypatch):
    def with_few(tensor, array, real=tensors.with_array):
        assert array.size <= tensors.LITERAL_LIMIT
        return real(tensor, array)

    monkeypatch.setattr(tensors, "with_array", with_few)
    shape, tried = grown((2, 2, 2, 2), tuple(map(float, range(16))))
    assert 71 in shape and max(tried) <= 1 << 15


@pytest.mark.parametrize("shape", [(9, 1024), (65537, 1)])
def test_a_result_that_fills_a_picture_is_not_grown(shape):
    assert grown(shape, (1.0,)) == (shape, [shape[0] * shape[1]])
