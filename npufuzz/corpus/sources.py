"""How a standalone script gets at an op's functions: by their names, or by holding their source."""

import dis
import functools
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

import torch

from npufuzz_strategies.registry import Function, VendorOp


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
    return isinstance(function, FunctionType) and function.__module__.partition(".")[0] != "torch"


def source_of(function: Function) -> str:
    """The expression that gives a function in a script which imported torch, and F."""
    name = function.__name__
    if isinstance(function, VendorOp):
        return f"{function.package}.{name}"
    if _is_ours(function):
        return name
    if public := _public_names().get(id(function)):
        return next((each for each in public if each.endswith(f".{name}")), public[0])
    return f"{function.__module__.replace('._ops.', '.ops.')}.{name}"


def definitions(functions: Iterable[Function | None]) -> list[str]:
    """The source of those that are not torch's, and of the functions that they call."""
    found: dict[Function, str] = {}
    waiting = list(functions)
    while waiting:
        function = waiting.pop()
        if function is not None and _is_ours(function) and function not in found:
            found[function] = textwrap.dedent(inspect.getsource(function))
            waiting += map(function.__globals__.get, _names_in(function.__code__))
    return list(reversed(found.values()))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
