"""Make up faults for the software NPU from a seed, each with a witness case. Frozen.

It uses nothing of the generator. blind_examples.jsonl has a few small, valid calls of each op. One
is edited until it meets conditions that were drawn here, and is kept if it then shows the fault.
Changing this file, those examples or blind_faults.py makes earlier figures incomparable.
"""

import functools
import json
import math
import multiprocessing
import sys
import tempfile
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from blind_faults import EFFECTS, LAYOUTS, VALUES, BlindFault, Condition, argument_class

from npufuzz.common.edits import dimensions, tensors
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.api import RunOptions, WorkerSettings
from npufuzz.common.protocol.progress import Progress
from npufuzz.common.stored.case_format import StoredCase, encode
from npufuzz.sim import internals, planting
from npufuzz.sim.pipeline import TRANSFERS
from npufuzz.worker.server import Server
from npufuzz_strategies.model.case import Recipe
from npufuzz_strategies.model.layouts import Layout
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import runs_on_cpu

# Sizes twice, so that a trigger often has them on several axes.
KINDS = ("size", "size", "remainder", "dtype", "layout", "format", "argument", "values")
FORMATS = ("NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ", "NDC1HWC0", "FRACTAL_Z_3D", "NDHWC")
LARGEST_THRESHOLD, MOST_ELEMENTS = 16384, 1 << 22


class Device:
    """The software NPU in this process. `hook` stands around every kernel that computes."""

    def __init__(self):
        warnings.simplefilter("ignore")
        with tempfile.NamedTemporaryFile() as log:
            settings = WorkerSettings(TargetRequest(name="sim"))
            self.server = Server(settings, Progress(Path(log.name)), Path(log.name))
        self.hook = None
        planting.with_faults = self._with_hook

    def _with_hook(self, operator, kernel, prefix=""):
        if prefix or operator.family in TRANSFERS:
            return kernel
        return lambda call: self.hook(kernel, call) if self.hook else kernel(call)

    def run(self, case, hook=None):
        self.hook, self.server.health.poisoned = hook, False
        return self.server.run([case], RunOptions())[0]

    def run_with(self, case, fault):
        def hook(kernel, call):
            own = call.operator.family == fault.kernel
            return fault.run(kernel, call) if own else kernel(call)

        return self.run(case, hook)


def in_a_fork(function, *args, seconds=30):
    """None if it raises, crashes or hangs: an edit may break a kernel's rules."""
    ours, theirs = multiprocessing.Pipe()

    def answer():
        try:
            theirs.send(function(*args))
        except Exception:
            theirs.send(None)

    process = multiprocessing.get_context("fork").Process(target=answer)
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def log_uniform(random, low, high):
    return math.exp(random.uniform(math.log(low), math.log(high)))


class Editor:
    """Each method named after a kind draws a condition's parameters, and makes the case meet it."""

    def __init__(self, random, case, roles):
        self.random, self.case, self.roles = random, case, roles

    def _resize(self, size):
        case = self.case
        old = self.random.choice([each for each in dimensions.sizes_of(case) if each > 1])
        linkings = dimensions.linkings(case, old)
        for axes in linkings if catalogue()[case.op].checks_arguments else linkings[:1]:
            for name, tensor in case.tensors.items():
                growth = (size / old) ** sum(own == name for own, _ in axes)
                if tensor.elements * growth > MOST_ELEMENTS:
                    raise ValueError("too large")
            for edited in dimensions.resize(case, self.roles, axes, size):
                recipes = {
                    name: replace(edited.tensors[name], values=tensor.values)
                    for name, tensor in case.tensors.items()
                    if isinstance(tensor.values, Recipe) and size > old
                }
                if runs_on_cpu(edited := edited.with_tensors(recipes)):
                    self.case = edited
                    return
        raise ValueError("the axis cannot have that size")

    def _change(self, change, names):
        name = self.random.choice(sorted(names))
        self.case = self.case.with_tensors({name: change(self.case.tensors[name])})

    def size(self):
        low = round(log_uniform(self.random, 2, LARGEST_THRESHOLD))
        factor = self.random.choice((1.5, 2, 4, None))
        self._resize(low + self.random.randint(0, low // 8))
        return low, factor and math.ceil(low * factor)

    def remainder(self):
        block = self.random.choice((2, 4, 8, 16, 32, 64))
        remainder = self.random.choice((0, 1, block - 1, None))
        self._resize(block + (self.random.randrange(1, block) if remainder is None else remainder))
        return block, remainder

    def dtype(self):
        name = self.random.choice(sorted(set(catalogue()[self.case.op].dtypes)))
        self.case = self.roles.retype(self.case, name)
        return (name,)

    def layout(self):
        name = self.random.choice(sorted(LAYOUTS))

        def change(tensor):
            layout, dims = Layout.of(tensor), range(len(tensor.shape))
            changes = {
                "transposed": {"order": tuple(reversed(dims))},
                "gaps": {"step": 2},
                "offset": {"offset": 3},
                "expanded": {"expanded": frozenset(dims[:1])},
                "last axis strided": {"step": 2},
                "channels last": {"order": (0, *dims[2:], 1)},
                "transposed with gaps": {"order": tuple(reversed(dims)), "step": 2},
            }
            return tensors.with_layout(tensor, replace(layout, **changes[name]))

        self._change(change, self.case.tensors)
        return (name,)

    def format(self):
        name = self.random.choice(FORMATS)
        self._change(lambda tensor: replace(tensor, format=name), self.case.tensors)
        return (name,)

    def argument(self):
        """The example's own arguments decide."""
        return ()

    def values(self):
        name = self.random.choice(sorted(VALUES))
        large = round(log_uniform(self.random, 10, 30_000))
        small = float(f"{log_uniform(self.random, 1e-4, 0.1):.1g}")
        limit = {"a magnitude above": large, "all magnitudes below": small}.get(name)

        def change(tensor):
            whole = "float" not in tensor.dtype
            planted = {"a NaN": math.nan, "an infinity": math.inf, "a zero": 0}.get(name, 2 * large)
            low, high, marked = {
                "all negative": (-9, -1, ()),
                "all equal": (2, 2, ()),
                "all magnitudes below": (-small / 2, small / 2, ()),
            }.get(name, (1, 4, ((0, planted),)))
            recipe = Recipe("integers" if whole else "uniform", low, high, 1, marked)
            return replace(tensor, values=recipe)

        self._change(change, self.roles.data(self.case))
        return name, limit


def conditions_met(call, kind, parameters):
    """Every way to state a drawn condition of this call's arguments."""
    for argument in internals.schema_of(call.operator.op).arguments:
        name = argument.name
        if kind == "argument":
            required_tensor = str(argument.type) in ("Tensor", "List[Tensor]")
            own, default = argument_class(call[name]), argument_class(argument.default_value)
            if not required_tensor and call[name] is not None and own != default:
                yield Condition(kind, name, None, (own,))
            continue
        for axis in (0, 1, -2, -1) if kind in ("size", "remainder") else (None,):
            if (condition := Condition(kind, name, axis, parameters)).holds(call):
                yield condition


def attempt(device, random, example, kinds, taken):
    editor = Editor(random, example, device.server.roles(example.op))
    # Values are set last, since the other edits rearrange them.
    order = sorted(kinds, key=KINDS.index)
    wanted = [(kind, getattr(editor, kind)()) for kind in order]
    case, met = StoredCase.model_validate(encode(editor.case)).decode(), {}

    def note(kernel, call):
        met[call.operator.family] = [list(conditions_met(call, *each)) for each in wanted]
        return kernel(call)

    if device.run(case, note).outcome != "passed":
        return None
    spec = catalogue()[case.op]
    # The harness runs `neg` after every case.
    kernels = [kernel for kernel in met if kernel != "neg" or case.op == "neg"]
    own = [k for k in kernels if k.strip("_") == spec.name.strip("_") or k in spec.aten]
    if (kernel := (own or kernels)[-1]) in taken:
        return None
    conditions = tuple(map(random.choice, met[kernel]))
    fault = BlindFault(case.op, kernel, conditions, random.choice(sorted(EFFECTS)))
    if len(set(conditions)) < len(kinds) or device.run_with(case, fault).failure is None:
        return None
    return fault, case


@functools.cache
def examples():
    by_op = {}
    for line in Path(__file__).with_name("blind_examples.jsonl").read_text().splitlines():
        case = StoredCase.model_validate_json(line).decode()
        by_op.setdefault(case.op, []).append(case)
    return list(by_op.values())


def faults_of(device, seed, count):
    """Each has a kernel of its own. Faults of one, two and three conditions take turns."""
    random, faults = Random(f"faults/{seed}"), []
    while len(faults) < count:
        kinds, taken = random.sample(KINDS, 1 + len(faults) % 3), {f.kernel for f, _ in faults}
        # The kinds stay for many tries, or those that are easy to meet would crowd out the rest.
        for _ in range(200):
            example, own = random.choice(random.choice(examples())), Random(random.random())
            if found := in_a_fork(attempt, device, own, example, kinds, taken):
                faults.append(found)
                break
    return faults


if __name__ == "__main__":
    seed, count, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    faults = faults_of(Device(), seed, count)
    (folder / "witnesses.json").write_text(json.dumps([encode(case) for _, case in faults]))
    (folder / "faults.json").write_text(json.dumps([asdict(fault) for fault, _ in faults]))
