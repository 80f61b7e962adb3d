"""How a standalone script gets at an op's functions: by their names, or by holding their source."""

import dis
import functools
import inspect
import math
import re
import site
import sys
import textwrap
from collections.abc import Collection, Iterable
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, GenericAlias, ModuleType
from typing import Any

import torch

from npufuzz.common.model.errors import UsageError
from npufuzz_strategies.registry import Function, OpSpec, VendorOp, catalogue, is_users

_IN_A_SCRIPT = {"torch": torch, "F": torch.nn.functional, "math": math, "Any": Any}
_ROLES = ("function", "reference", "inplace", "policy.canonical", "policy.properties")
_SCRIPTS_OWN = ("run", "device", "results")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_source = functools.cache(inspect.getsource)


@functools.cache
def _public_names() -> dict[int, list[str]]:
    spaces = {
        "torch": vars(torch),
        "F": vars(torch.nn.functional),
        "torch.fft": vars(torch.fft),
        "torch.linalg": vars(torch.linalg),
        "torch.special": vars(torch.special),
        "torch.Tensor": vars(torch.Tensor.__base__) | vars(torch.Tensor),
    }
    names: dict[int, list[str]] = {}
    for prefix, space in spaces.items():
        for name, value in space.items():
            names.setdefault(id(value), []).append(f"{prefix}.{name}")
    return names


def _is_ours(function: object) -> bool:
    return (
        isinstance(function, FunctionType)
        and (function.__module__ or "").partition(".")[0] != "torch"
        and not _import_line(function.__name__, function)
    )


def _import_line(name: str, value: Any) -> str | None:
    """For a module, a class or a function of an installed package other than ours."""
    is_module = isinstance(value, ModuleType)
    module = value if is_module else sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or module.__name__.partition(".")[0] in (
        "npufuzz",
        "npufuzz_strategies",
        "torch",
    ):
        return None
    if name in _IN_A_SCRIPT or not any(
        map(Path(getattr(module, "__file__", "") or "/").is_relative_to, _INSTALLED)
    ):
        return None
    own = getattr(value, "__name__", "")
    if not is_module and getattr(module, own, None) is not value:
        return None
    line = f"import {own}" if is_module else f"from {module.__name__} import {own}"
    return line + f" as {name}" * (name != own)


def _stands_alone(function: object, callers: tuple[object, ...] = ()) -> bool:
    """Whether a script can have it without the user's module."""
    if id(function) in _public_names() or isinstance(function, VendorOp) or function in callers:
        return True
    if not isinstance(function, FunctionType) or _import_line(function.__name__, function):
        return False
    try:
        source = _source(function)
    except OSError:
        return False
    if function.__closure__ or not source.startswith(f"def {function.__name__}("):
        return False
    # The signature is evaluated too, and may name anything.
    outer = compile(source, "", "exec", dont_inherit=True).co_names
    used = {*outer, *_names_in(function.__code__)} - {function.__name__}
    values = {name: function.__globals__[name] for name in used & function.__globals__.keys()}
    return all(
        value is _IN_A_SCRIPT.get(name, ...)
        or _import_line(name, value)
        or (
            _is_ours(value)
            and value.__name__ == name
            and _stands_alone(value, (*callers, function))
        )
        for name, value in values.items()
    )


def _imported(function: Function) -> tuple[OpSpec, str] | None:
    """The user's op, and the function's role in it, if a script has to import it from there."""
    for spec in _users_ops(len(catalogue())):
        for role in _ROLES:
            if attrgetter(role)(spec) is function and (
                not _needs_no_module(function) or (_is_ours(function) and _names_clash(spec, role))
            ):
                return spec, role
    return None


def _needs_no_module(function: object) -> bool:
    """The user's module may be what defines a `torch.ops` kernel."""
    sources = map(_source, _with_callees([function]))
    return _stands_alone(function) and not any("torch.ops." in each for each in sources)


def _names_clash(spec: OpSpec, role: str) -> bool:
    """Whether a copy would be hidden, as a kernel is by a reference of the same name."""
    # The reference keeps its name, since other ops may share it.
    rivals = [spec.reference] if role == "reference" else attrgetter(*_ROLES)(spec)
    copied = _with_callees(filter(_needs_no_module, rivals))
    names = [function.__name__ for function in copied]
    return len(set(names) - {*_SCRIPTS_OWN, *spec.params}) < len(names)


def _with_callees(functions: Iterable[Any]) -> list[Function]:
    """Those that are not torch's, and the functions that they call."""
    found: list[Function] = []
    waiting = list(functions)
    while waiting:
        function = waiting.pop()
        if _is_ours(function) and function not in found:
            found.append(function)
            waiting += map(function.__globals__.get, _names_in(function.__code__))
    return found


@functools.cache
def _users_ops(registered: int) -> list[OpSpec]:
    """The count only keeps the cache current."""
    return list(filter(is_users, catalogue().values()))


def _variable(spec: OpSpec, role: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", f"{spec.name}_{role}")


def _import_lines(spec: OpSpec, role: str) -> list[str]:
    module = spec.kernel.module if spec.kernel else spec.strategy.__module__
    if module is None:
        raise UsageError(f"{spec.name} has no file of its own: its test runs its cases again")
    plain = all(map(str.isidentifier, module.split(".")))
    statement = f"import {module}" if plain else f"__import__({module!r})"
    if spec.kernel:
        statement = (
            f"import npufuzz\nnpufuzz.register_kernel(__import__({module!r}, fromlist=['*']))"
        )
    return [
        f"{statement}  # It registers the op.\nfrom npufuzz_strategies.registry import catalogue",
        f"{_variable(spec, role)} = catalogue()[{spec.name!r}].{role}",
    ]


def source_of(function: Function) -> str:
    """The expression that gives a function in a script which imported torch, and F."""
    if imported := _imported(function):
        return _variable(*imported)
    name = function.__name__
    if isinstance(function, VendorOp):
        return f"{function.package}.{name}"
    if _is_ours(function):
        return name
    if public := _public_names().get(id(function)):
        return next((each for each in public if each.endswith(f".{name}")), public[0])
    return f"{function.__module__.replace('._ops.', '.ops.')}.{name}"


class Sources:
    """The functions that one script calls. `taken` has the script's other names."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = taken
        self._called: list[Function] = []

    def name_of(self, function: Function) -> str:
        self._called.append(function)
        return source_of(function)

    def copy_of(self, function: Function) -> str:
        """For a plug-in's function, which a script has no other way to get."""
        if not _stands_alone(function):
            raise UsageError(
                f"a script cannot hold {getattr(function, '__name__', function)}: make it a plain "
                "top-level function that does its own imports, and uses no global but torch, F, "
                "math, Any and other such functions"
            )
        for name in {each.__name__ for each in _with_callees([function])} & {*self._taken}:
            raise UsageError(f"a script has its own {name}: give the plug-in's function a new name")
        return self.name_of(function)

    def definitions(self, helpers: Iterable[Any]) -> list[str]:
        """The source of those that are not torch's, and of the functions that they call."""
        copied = [each for each in self._called if not _imported(each)]
        imported = filter(None, map(_imported, self._called))
        imports = dict.fromkeys(line for each in imported for line in _import_lines(*each))
        functions = _with_callees([*helpers, *copied])[::-1]
        aliases = dict.fromkeys(line for each in functions for line in _alias_lines(each))
        parts = ["\n".join([*imports, *aliases]), *map(_source, functions)]
        return [textwrap.dedent(part).strip() for part in parts if part]


def _alias_lines(function: Any) -> list[str]:
    """For what it uses of installed packages, and aliases of types such as `Tensors`."""
    used = {n: function.__globals__.get(n) for n in _names_in(function.__code__)}
    imports = filter(None, (_import_line(name, each) for name, each in used.items()))
    types = {n: each for n, each in function.__globals__.items() if isinstance(each, GenericAlias)}
    return [*imports, *(f"{n} = {each}" for n, each in types.items() if n in _source(function))]


@functools.cache
def _names_in(code: CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return own + [name for each in inner for name in _names_in(each)]
