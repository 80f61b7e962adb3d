"""The parameters that an op's functions declare, and those that its draws leave at one value."""

import functools
import importlib
import inspect
import itertools
import pkgutil
import re
from contextlib import suppress
from types import FunctionType

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import npufuzz.sim
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.streams import batch_cases
from npufuzz_strategies.model.case import leaves
from npufuzz_strategies.spec.search_space import SearchSpace

SPACE = SearchSpace(max_elements=2048, variants=("functional",))
LEAST_CASES, MOST_CASES = 8, 600
# tests/fused holds the signatures of these stand-ins against op-plugin's schemas.
STAND_INS = {
    name: function
    for module in pkgutil.iter_modules(npufuzz.sim.__path__)
    if module.name.startswith("fused")
    for name, function in vars(importlib.import_module(f"npufuzz.sim.{module.name}")).items()
    if name.lstrip("_").startswith("npu_")
}


def never_varied(spec, is_excused):
    """An optional parameter must leave its default, and a required one must take two values.

    It stops drawing when only excused ones are left. None if the op calls nothing of its name.
    """
    draws = Draws(spec)
    for count, case in enumerate(itertools.islice(batch_cases(0, spec.name, 0, SPACE), MOST_CASES)):
        # Inference mode shows a composite op, and the usual mode the kernels that it calls.
        draws.add(case, composite=count % 2 == 0)
        if count >= LEAST_CASES and draws.declared and all(map(is_excused, draws.missing)):
            break
    return draws.missing if draws.declared else None


class Draws:
    def __init__(self, spec):
        self.spec, self.signature = spec, python_signature(spec)
        self.declared, self.varied, self.first = set(), set(), {}
        own = (spec.name, spec.function.__name__, *spec.aten)
        self.names = {plain_name(name) for name in own}

    @property
    def missing(self):
        return {parameter for _, parameter in self.declared - self.varied}

    def add(self, case, *, composite):
        if self.signature:
            self.add_python_call(case.step)
        if self.spec.name in STAND_INS:
            return
        reference = Reference(case)
        # The CPU refuses a few of the cases.
        with torch.inference_mode(composite), AtenCalls() as calls, suppress(Exception):
            reference.run()
        for schema, given in calls.made:
            if plain_name(schema.name) in self.names:
                self.add_aten_call(schema, given)

    def add_python_call(self, step):
        declared = self.signature.parameters
        self.declared |= {("python", name) for name in declared}
        for name, value in (dict(zip(declared, step.args, strict=False)) | step.kwargs).items():
            if name in declared and value != declared[name].default:
                self.varied.add(("python", name))

    def add_aten_call(self, schema, given):
        op = schema.name.removeprefix("aten::")
        self.declared |= {(op, name) for name in aten_parameters(op)}
        for argument in schema.arguments:
            name = argument.name
            value = given.get(name, argument.default_value)
            if any(isinstance(each, torch.Tensor) for each in leaves([value])):
                self.varied.add((op, f"{name}:tensor"))
            elif argument.has_default_value():
                if not is_default(value, argument.default_value):
                    self.varied.add((op, name))
            elif self.first.setdefault((op, name), repr(value)) != repr(value):
                self.varied.add((op, name))


class AtenCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        names = (each.name for each in func._schema.arguments)
        self.made.append((func._schema, dict(zip(names, args, strict=False)) | (kwargs or {})))
        return func(*args, **kwargs or {})


def plain_name(name):
    return re.sub(r"^(aten::)?_*((linalg|fft|special)_)?|(_sign_free|_)$", "", name)


def python_signature(spec):
    function = spec.function
    if spec.name in STAND_INS:
        return inspect.signature(STAND_INS[spec.name])
    if isinstance(function, FunctionType) and function.__module__.startswith("torch."):
        signature = inspect.signature(function)
        return None if "args" in signature.parameters else signature
    return None


@functools.cache
def aten_parameters(op):
    """Of all its overloads. One that takes a tensor in one, and a number in another, is two."""
    packet = getattr(torch.ops.aten, op)
    schemas = [getattr(packet, each)._schema for each in packet.overloads()]
    return {
        argument.name + ":tensor" * ("Tensor" in str(argument.type))
        for each in schemas
        # The others belong to TorchScript, or only add `out=`, which is a variant.
        if torch._C._dispatch_has_kernel(f"{each.name}.{each.overload_name}".rstrip("."))
        and not any(argument.is_out for argument in each.arguments)
        for argument in each.arguments
    }


def is_default(value, default):
    """A schema may give one number for all of a list."""
    return value is None or all(each in leaves([default]) for each in leaves([value]))
