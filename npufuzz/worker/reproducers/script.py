"""A stored case as a standalone script, which needs only torch and the target's own package."""

import re
from dataclasses import replace
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from npufuzz.common.model.error_text import LATE, error_text, shortened
from npufuzz.common.model.errors import CannotExpress, UsageError
from npufuzz.common.model.results import IN_DETERMINISTIC_MODE, LEAK_ROUNDS
from npufuzz.common.stored.records import Record
from npufuzz.common.text.wording import printable
from npufuzz.worker.execution.modes import two_derivatives
from npufuzz.worker.execution.steps import scratch_of, written_by, written_in
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.reproducers import expressions, helpers
from npufuzz.worker.reproducers.huge_lines import huge_lines
from npufuzz.worker.reproducers.lifecycle_steps import lifecycle_context
from npufuzz.worker.reproducers.sources import Sources
from npufuzz.worker.targets.eager.kernel_targets import KernelTarget
from npufuzz.worker.targets.eager.memory_use import STATISTICS, WHOLE_CARD
from npufuzz.worker.targets.eager.plugin import DevicePlugin, device_plugin
from npufuzz.worker.targets.factory import plugin_named
from npufuzz.worker.targets.framework.calls import spell
from npufuzz.worker.targets.framework.plugin import FrameworkPlugin
from npufuzz.worker.targets.graph.program import graph_inputs, shown_steps
from npufuzz.worker.targets.plugin import TargetPlugin
from npufuzz_strategies.generate.graphs import as_example
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.formats import VENDOR_FORMATS, is_vendor_format
from npufuzz_strategies.model.layouts import storage_shape
from npufuzz_strategies.model.symbols import GUARD
from npufuzz_strategies.registry import catalogue, is_users

_OWN_NAMES = "F torch_npu copy float run device on_target results outputs storages before self"
_TAKEN = {*vars(helpers), *_OWN_NAMES.split(), "model", "examples", "dynamic", "settings", "sent"}
_TAKEN |= {
    "npufuzz",
    "contextlib",
    "two_derivatives",
    "gc",
    "calls",
    "used",
    "lost",
    "count",
    "total",
}
_TAKEN |= {"far_view", "padded", "shifted", "far_end", "small", "ends", "shapes"}
_HOW_TO_LOAD = "give --import with its module, or --target NAME if it has an entry point"


def _template(name: str) -> str:
    """A line that starts with % is a statement. A line that is one `{{ ... }}` gives any number of
    lines, each with its indentation. Jinja's own line statements would swallow blank lines."""
    source = (files(__package__) / "templates" / f"{name}.py.jinja").read_text()
    source = re.sub(r"(?m)^% (.*)", r"{% \1 %}", source)
    each = r'{% for line in (\2).splitlines() %}\1{{ line ~ "\\n" }}{% endfor %}'
    return re.sub(r"(?m)^( *)\{\{ ([^{}]+) \}\}$", each, source)


_TEMPLATES = Environment(
    loader=FunctionLoader(_template), undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(literal=spell, printable=printable)
_TEMPLATES.globals.update(vars(expressions), LATE=LATE, GUARD=GUARD, HALVES=HALVES)
_TEMPLATES.globals.update(IN_DETERMINISTIC_MODE=IN_DETERMINISTIC_MODE, LEAK_ROUNDS=LEAK_ROUNDS)
_TEMPLATES.globals.update(
    STATISTICS=STATISTICS, WHOLE_CARD=WHOLE_CARD, two_derivatives=two_derivatives
)
_FUNCTIONS = (as_example, catalogue, graph_inputs, huge_lines, storage_shape, written_by)
_TEMPLATES.globals.update({each.__name__: each for each in _FUNCTIONS})


def reproducer(case: Case, case_id: str, record: Record) -> str:
    eager = plugin_named(record.runtime or record.device_type).kind == "eager"
    repeats = case.step.repeats and eager and record.device_type != "cpu"
    return script_of("repeated_calls" if repeats else case.kind, case, case_id, record)


def script_of(template: str, case: Case, case_id: str, record: Record, **more: Any) -> str:
    plugin = plugin_named(record.runtime or record.device_type)
    if record.runtime and isinstance(plugin, DevicePlugin):
        raise UsageError(f"the runtime {record.runtime} is not loaded: {_HOW_TO_LOAD}")
    for name in filter(is_vendor_format, sorted(case.formats - VENDOR_FORMATS.keys())):
        raise UsageError(f"the storage format {name} is not loaded: {_HOW_TO_LOAD}")
    case, sources = expressions.with_free_names(case, _TAKEN), Sources({*_TAKEN, *case.tensors})
    context_of = {"calls": _calls_context, "lifecycle": lifecycle_context}[case.kind]
    context = {**more, **context_of(case, record, plugin), "case_id": case_id}
    context |= {"case": case, "record": record, "plugin": plugin, "sources": sources}
    body = _TEMPLATES.get_template(template).render(context)
    settings = device_plugin(record.device_type).settings_for(case, record.settings)
    preamble = plugin.preamble(record.model_copy(update={"settings": settings}), sources.copy_of)
    definitions = sources.definitions(map(context["helpers"].get, _names_in(body)))
    used = _names_in("\n".join([*definitions, *preamble.statements, body]))
    whole = _TEMPLATES.get_template("file")
    return whole.render(context, preamble=preamble, used=used, definitions=definitions, body=body)


def _names_in(code: str) -> list[str]:
    """A comment, a string or an attribute is matched whole, and so equals no name."""
    return list(dict.fromkeys(re.findall(r"""#.*|'.*?'|".*?"|\.?\w+""", code)))


def _calls_context(case: Case, record: Record, plugin: TargetPlugin) -> dict[str, Any]:
    eager = plugin.kind == "eager"
    # A record that was moved to a vendor's runtime has the runtime's name for its device.
    device = record.device_type if eager or record.runtime else "cpu"
    # The catalogue's own references stand in for kernels that the CPU does not have.
    specs = [catalogue()[step.op] for step in case.steps]
    has_reference = any(spec.reference and is_users(spec) for spec in specs)
    differs = has_reference or case.is_huge
    written = sorted(written_in(case).union(*map(scratch_of, case.steps)))
    if case.is_huge and not eager:
        raise UsageError("huge tensors need an eager torch device")
    return {
        "helpers": vars(helpers),
        "device": device,
        "device_plugin": device_plugin(device),
        "against_itself": eager and device == "cpu" and bool(differs or record.runtime),
        "overrides": plugin.overrides_code(record) if isinstance(plugin, KernelTarget) else "",
        "owners_first": sorted(case.tensors.items(), key=lambda each: bool(each[1].shares)),
        "written": {name: case.tensors.get(name) for name in written},
        **({"spot": record.spot} if eager else _runtime_context(case, record, plugin)),
    }


def _runtime_context(case: Case, record: Record, plugin: TargetPlugin) -> dict[str, Any]:
    try:
        expected = Reference(case).outputs
    except Exception as error:
        if record.kind != "missing_error":
            raise UsageError(f"torch rejects this case: {shortened(error_text(error))}") from None
        expected = []
    shown, translated = shown_steps(case), []
    if isinstance(plugin, FrameworkPlugin):
        shown = [len(case.steps) - 1]
        try:
            translated = plugin.framework.translate(case, expected)
        except CannotExpress as error:
            raise UsageError(f"{plugin.name} cannot express this case: {error}") from None
    # The other steps' results stay inside the runtime.
    hidden = [place for place, output in enumerate(expected) if output.step not in shown]
    if spot := record.spot:
        place = spot.output - sum(each < spot.output for each in hidden)
        spot = None if spot.output in hidden else replace(spot, output=place)
    return {"shown": shown, "hidden": hidden, "translated": translated, "spot": spot}
