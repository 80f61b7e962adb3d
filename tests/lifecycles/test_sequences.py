"""The tables of actions, the reference, and what a case file may say."""

import json
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import torch

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.results import Observed
from npufuzz.common.stored.case_format import StoredCase, encode
from npufuzz.common.stored.records import Record
from npufuzz.worker.lifecycles.adapter import Side, Undefined
from npufuzz.worker.lifecycles.run import ADAPTERS, LifecycleTarget, defined_part, rehearsed
from npufuzz.worker.lifecycles.torch_helpers import on_current_card
from npufuzz.worker.reproducers.script import reproducer
from npufuzz_strategies.generate.lifecycles import draw_sequence
from npufuzz_strategies.model.case import Case, Ref, Step
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.lifecycles.actions import KIND_OF
from npufuzz_strategies.model.lifecycles.tables import TABLES, lines_of
from npufuzz_strategies.spec.backend import Backend
from npufuzz_strategies.spec.search_space import SearchSpace
from tests.support import ROOT, needs_sim, plugin, run_script, write_case


def sequence(op, *steps):
    """Each step is an action, its result or None, and its objects and options."""
    return Case(
        {},
        tuple(
            Step(
                f"lifecycle.{op}",
                kwargs={k: Ref(v) if k in KIND_OF else v for k, v in kwargs.items()},
                results=(result,) if result else (),
                action=action,
            )
            for action, result, kwargs in steps
        ),
    )


def facts(case, device="npu"):
    return rehearsed(lines_of(case, "torch"), ADAPTERS["torch"], device)[0].facts()


def drawn(op, framework, count, device="npu"):
    features = frozenset([*DTYPES, *["format", "shorthand"] * (device == "npu")])
    lifecycle_target = LifecycleTarget(
        framework=framework, device_type=device, side=Side(names={}), features=features
    )
    space, record = SearchSpace(formats=("FRACTAL_NZ",)), Backend(Random(1)).record
    cases = (record(lambda draw: draw_sequence(draw, op, framework, space)) for _ in range(count))
    return [defined_part(case, lifecycle_target) for case, _ in cases]


@pytest.mark.parametrize(("op", "framework"), [(op, f) for op in TABLES for f in TABLES[op]])
def test_every_action_is_drawn_where_it_is_defined_and_can_be_stored(op, framework):
    cases = [case for case in drawn(op, framework, 900) if case.steps]
    assert {step.action for case in cases for step in case.steps} == set(
        TABLES[op][framework].actions
    )
    for case in cases[:100]:
        assert StoredCase.model_validate(json.loads(json.dumps(encode(case)))).decode() == case


@pytest.mark.parametrize("op", TABLES)
def test_scripts_pass_on_the_cpu(op):
    for case in filter(lambda case: case.steps, drawn(op, "torch", 25, "cpu")):
        script = reproducer(case, "0", Record(kind="wrong_state", device_type="cpu"))
        assert "assert" in script and run_script(script)["device"] == "cpu"


def test_the_reference_copies_only_what_really_moves():
    case = sequence(
        "tensor",
        ("new.data", "x1", {"place": "host"}),
        ("move.to", "x2", {"x": "x1"}),
        ("move.to", "x3", {"x": "x2"}),
        ("view.row", "x4", {"x": "x2"}),
        ("write.add", None, {"x": "x4"}),
    )
    seen = facts(case)
    assert seen["place"] == {"x1": "cpu", "x2": "npu", "x4": "npu"}
    assert (seen["tied"]["x3"], seen["sharing"]) == ("x2", {"x1": None, "x2": None, "x4": "x2"})
    assert seen["values"] == {"x1": [1, 6], "x2": [1, 7], "x4": 7}
    assert facts(case, "cpu")["tied"]["x2"] == "x1"


def test_a_module_keeps_its_parameters_and_ties_when_it_moves():
    built = ("new", "model1", {"layers": ("tied", "scratch"), "home": "host"})
    seen = facts(sequence("module", built, ("move.to", None, {"model": "model1"})))
    assert set(seen["place"].values()) == {"npu"} and seen["answer"] == {"answer": "model1"}
    assert seen["identity"]["model1[0][0].weight"] and not seen["identity"]["model1[1].scratch"]
    assert seen["tied"]["model1[0][1].weight"] == "model1[0][0].weight"
    assert seen["keys"]["model1"] == ["0.0.weight", "0.1.weight"]


@pytest.mark.parametrize("assigned_before", [False, True])
def test_a_lazy_parameter_may_be_loaded_but_not_replaced(assigned_before):
    def loaded(*, assign):
        first = {"model": "model1", "state": "state1", "assign": assign and assigned_before}
        second = {"model": "model2", "state": "state1", "assign": assign and not assigned_before}
        steps = [
            ("new", "model1", {"layers": ("linear",)}),
            ("new", "model2", {"layers": ("lazy",)}),
            ("state_dict", "state1", {"model": "model1"}),
        ]
        return facts(sequence("module", *steps, ("load", None, first), ("load", None, second)))

    assert loaded(assign=False)["initialised"]["model2[0].weight"]
    with pytest.raises(Undefined, match="load is not defined"):
        loaded(assign=True)


def test_a_freed_tensor_is_never_read():
    steps = ("new.data", "x1", {}), ("free", None, {"x": "x1"}), ("clone.method", "x2", {"x": "x1"})
    with pytest.raises(Undefined, match="holds no data"):
        facts(sequence("tensor", *steps))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"action": "explode"}, "unknown action 'explode'"),
        ({"kwargs": {"dtype": "float32; exit()"}}, "unknown dtype"),
        ({"kwargs": {"layers": ["linear", "exit"]}}, "a tree is a list"),
        ({"kwargs": {"layers": ["linear"] * 33}}, "at most 32 layers"),
        ({"kwargs": {"speed": 3}}, "takes no 'speed'"),
        ({"results": ["torch"]}, "must be named like model1"),
        ({"action": "mode.eval", "results": []}, "needs an object as 'model'"),
        ({"op": "add"}, "unknown lifecycle 'add'"),
    ],
)
def test_a_file_can_only_choose_among_the_tables_entries(cli, step, cause):
    step = {"op": "lifecycle.module", "action": "new", "results": ["model1"], **step}
    Path("case.json").write_text(json.dumps({"format_version": 3, "case": {"steps": [step]}}))
    ran = cli("show case.json")
    assert ran.status == 2 and cause in " ".join(ran.err.split())


def test_a_files_own_text_stays_out_of_its_script():
    observed = Observed(0, "new", "shape", "exit()")
    record = Record(kind="wrong_shape", device_type="cpu", observed=observed)
    with pytest.raises(UsageError, match="no shape of 'exit"):
        reproducer(sequence("tensor", ("new.data", "x1", {})), "0", record)


def test_the_manual_names_every_group_of_actions():
    manual = (ROOT / "docs/reference/search.md").read_text()
    actions = (name for tables in TABLES.values() for t in tables.values() for name in t.actions)
    assert [name for name in actions if f"`{name.partition('.')[0]}`" not in manual] == []


@needs_sim
def test_a_lost_update_shows_even_in_bfloat16(cli):
    model = {"model": "model1"}
    steps = [("new", "model1", {"dtype": "bfloat16"}), ("optimiser.sgd", "optimiser1", model)]
    steps += [("backward", None, model), ("step", None, {"optimiser": "optimiser1"})]
    path = write_case(Path("case.json"), sequence("module", *steps))
    assert cli("replay --target sim", path).status == 0
    ran = cli("replay --target sim --json -", path, "--import", plugin("broken_modules"))
    assert [each["kind"] for each in ran.findings] == ["wrong_value"]


def test_a_script_of_a_written_case_checks_relations_at_every_step(monkeypatch):
    steps = ("new.data", "x1", {}), ("deepcopy", "x2", {"x": "x1"}), ("new.data", "x3", {})
    record = Record(kind="wrong_value", device_type="cpu")
    script = reproducer(sequence("tensor", *steps), "0", record)
    monkeypatch.setattr("copy.deepcopy", lambda tensor: tensor.detach())
    with pytest.raises(AssertionError):
        run_script(script.partition("x3 =")[0])


def test_a_script_of_an_edited_case_expects_what_the_edit_gives(cli):
    document = json.loads((ROOT / "tests/samples/format-3/lifecycle.json").read_text())
    document["case"]["steps"][-1]["kwargs"]["flag"] = True
    Path("case.json").write_text(json.dumps(document))
    assert "edited" in cli("show case.json").out
    names = run_script(cli("show case.json --script --target cpu").out)
    assert names["model1"][0].weight.grad is None


def test_a_tensor_on_another_card_is_told_apart(monkeypatch):
    def on(index):
        return SimpleNamespace(device=torch.device("cuda", index))

    monkeypatch.setattr("torch.empty", lambda *_, device: on(1))
    assert [on_current_card(on(index)) for index in (0, 1)] == [False, True]
