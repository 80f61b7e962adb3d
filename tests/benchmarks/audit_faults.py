"""Does an audit name the op and the module of a blind fault that a model's run sets off?

The faults come from the frozen grammar, for the ops whose kernels the models call. The right
module is where the fault first changes a result, as `audit_truth.py` sees it without an audit.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import blind_grammar
import torch
from blind_faults import Condition
from command_line import npufuzz

from npufuzz.worker.builders.captures import matching
from npufuzz_strategies.registry import catalogue

HERE = Path(__file__).resolve().parent
MODELS = HERE / "audited_models.py"
RUNS = [
    ("generate", "bfloat16", "16"),
    ("train", "float32", "2"),
    ("resnet", "float16", "2"),
    ("experts", "bfloat16", "2"),
]
PLANT = """\
import sys
sys.path.append({here!r})
from blind_faults import load, wrap
(fault,) = load({faults!r})
wrap(fault.kernel, fault.run)
"""


def truth(run, faults, folder):
    """The kernels that the run calls, and the first wrong call of each fault that it sets off."""
    (path := folder / "candidates.json").write_text(json.dumps([asdict(each) for each in faults]))
    command = [sys.executable, "-m", "npufuzz", "sim", HERE / "audit_truth.py", "--", path, *run]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(ran.stdout.splitlines()[-1])


def ops_of(kernel):
    named = matching._op_named(kernel)
    own = (s.name for s in catalogue().values() if s.name.strip("_") == kernel.strip("_"))
    return {*own, *([named.name] if named else [])}


def triggered(seed, count, folder):
    kernels = {kernel for run in RUNS for kernel in truth(run, [], folder)["kernels"]}
    ops = {op for kernel in kernels for op in ops_of(kernel)}
    examples = [each for each in blind_grammar.examples() if each[0].op in ops]
    blind_grammar.examples = lambda: examples
    device, found = blind_grammar.Device(), []
    for batch in itertools.count():
        if len(found) >= count:
            break
        made = blind_grammar.faults_of(device, f"{seed}/{batch}", len(examples) // 2)
        faults, first = [fault for fault, _ in made], {}
        # The models take turns in being asked first.
        for run in RUNS[batch % 4 :] + RUNS[: batch % 4]:
            for place, where in truth(run, faults, folder)["first"].items():
                first.setdefault(int(place), {"run": run, **where})
        found += [{"fault": asdict(faults[n]), **where} for n, where in sorted(first.items())]
    return found[:count]


def least_elements(fault, finding):
    """That the fault's conditions on sizes ask of one tensor, at the ranks of the finding's."""
    sized = [Condition(**c) for c in fault["conditions"] if c["kind"] in ("size", "remainder")]

    def least(conditions):
        def holds(size):
            call = {each.argument: torch.empty(size, device="meta") for each in conditions}
            return all(replace(each, axis=0).holds(call) for each in conditions)

        return next(filter(holds, range(1, 1 << 16)), 1)

    def at(rank, name):
        own = [each for each in sized if each.argument == name]
        return math.prod(least([c for c in own if c.axis % rank == n]) for n in range(rank))

    ranks = [len(each["shape"]) for each in finding["case"].get("tensors", {}).values()]
    return max((at(max([1, *ranks]), each.argument) for each in sized), default=1)


def audited(entry, folder):
    folder.mkdir(exist_ok=True)
    (faults := folder / "fault.json").write_text(json.dumps([entry["fault"]]))
    (plugin := folder / "plant.py").write_text(PLANT.format(here=str(HERE), faults=str(faults)))
    with tempfile.TemporaryDirectory() as corpus:
        options = ("--target", "sim", "--import", plugin, "--corpus", corpus, "--no-config")
        return npufuzz("audit", *options, then=(MODELS, *entry["run"]))["findings"]


def main(chosen, root):
    root.mkdir(parents=True, exist_ok=True)
    if not (kept := root / "faults.json").exists():
        kept.write_text(json.dumps(triggered(chosen.seed, chosen.faults, root)))
    right = small = 0
    entries = list(enumerate(json.loads(kept.read_text())))
    for number, entry in (entries := [e for e in entries if e[0] in (chosen.only or [e[0]])]):
        fault, findings = entry["fault"], audited(entry, root / str(number))
        first = (
            findings[0]
            if findings
            else {"op": None, "module": None, "elements": math.inf, "case": {}}
        )
        is_right = first["op"] in ops_of(fault["kernel"]) and first["module"] == entry["module"]
        is_small = first["elements"] <= max(64, least_elements(fault, first))
        right, small = right + is_right, small + is_small
        conditions = [" ".join(map(str, each.values())) for each in fault["conditions"]]
        print(
            f"{number} {'right' if is_right else 'WRONG'}, {'small' if is_small else 'LARGE'}: "
            f"{fault['kernel']}, {fault['effect']} if {conditions}\n"
            f"  {entry['run'][0]}, in {entry['module']}: got {first['op']} in {first['module']},",
            f"{first['elements']} elements, {first.get('user_values')} of the model's values;",
            f"{len(findings)} findings",
            flush=True,
        )
    print(f"of {len(entries)}: {right} with the right op and module, {small} small")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=301)
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the faults")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(chosen, (chosen.keep or Path(scratch)).resolve())
