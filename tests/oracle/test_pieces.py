"""A large call is judged in pieces, whose axes the CPU finds."""

import math

import pytest

from npufuzz.common.model.profile import Profile
from npufuzz.worker.oracle import piecewise
from npufuzz.worker.oracle.pieces import Splitter
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Symbol, Tensor
from npufuzz_strategies.torch_tensors import host_buffers

VALUES = Recipe("uniform", -1, 1, 3)


def call(op, *shapes, upstream=None, **options):
    tensors = {
        f"x{n}": Tensor(shape, "float32", Recipe("uniform", -1, 1, n), requires_grad=bool(upstream))
        for n, shape in enumerate(shapes)
    }
    step = Step(op, tuple(map(Ref, tensors)), options)
    if upstream:
        tensors["grad"] = Tensor(upstream, "float32", VALUES)
        step = Step(op, step.args, options, "backward", upstream=("grad",))
    return Case(tensors, (step,))


CALLS = {
    "a square product": call("mm", (40, 40), (40, 40)),
    "broadcasting": call("add", (30, 1, 30), (30, 30)),
    "rows": call("softmax", (40, 40), dim=1),
    "columns": call("cumsum", (40, 40), dim=0),
    "statistics": call("batch_norm", (20, 30, 40), training=True),
    "sparse values": call(
        "_log_softmax_backward_data", (30, 60), (30, 60), dim=1, input_dtype=Symbol("float32")
    ).with_tensors(
        {"x0": Tensor((30, 60), "float32", Recipe("uniform", 0, 0, planted=((40, 1.0),)))}
    ),
    "gradients": call("linear", (3, 20, 20), (30, 20), upstream=(3, 20, 30)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("most_work", [math.inf, 0], ids=["all", "suspects"])
def test_pieces_pass_the_right_result_and_find_one_wrong_element(name, most_work, monkeypatch):
    monkeypatch.setattr(piecewise, "_SIZES", [600])
    monkeypatch.setattr(piecewise, "_ON_THE_CPU_ALONE", 3000)
    case = CALLS[name]
    right = [each.tensor for each in Reference(case).outputs]

    def judged(results):
        return piecewise.Piecewise(case, host_buffers(case), results, Profile(), (), lambda: None)

    whole = sum(each.elements for each in case.tensors.values()) + sum(t.numel() for t in right)
    assert judged(right).largest < whole / 3
    assert judged(right).result(most_work=most_work).outcome == "passed"
    for place, result in enumerate(right):
        index = tuple(size - 2 for size in result.shape)
        (wrong := result.clone())[index] += 0.5
        judge = judged([*right[:place], wrong, *right[place + 1 :]])
        failure = judge.result(most_work=most_work).failure
        assert (failure.spot.output, failure.spot.index) == (place, index)
        assert str(list(index)) in failure.detail and not judge.also_rejects(right)


@pytest.mark.parametrize(
    "case", [call("tril", (40, 40)), call("sum", (40, 40))], ids=lambda case: case.op
)
def test_a_result_that_depends_on_places_or_on_everything_does_not_split(case):
    shapes = [tuple(each.tensor.shape) for each in Reference(case).outputs]
    (piece,) = Splitter(case, host_buffers(case), shapes).pieces(100)
    assert piece.spans == ()
