"""What a piece of Python syntax spells out. Nothing is compiled, called or imported."""

import ast
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from npufuzz.common.model.rows import BadRow

_MOST_ITEMS, _MOST_STEPS, _MOST_BITS, _MOST_REPEATS = 500_000, 2_000_000, 128, 64
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_NOT_FINITE = ("inf", "-inf", "nan")
MODULES = ("np", "numpy", "torch", "torch_npu", "math")


class Unreadable(BadRow):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Word:
    """A name that stands for no value here, such as `np.float32`."""

    text: str
    line: int


@dataclass(frozen=True)
class Typed:
    """A tensor as findings print it: `float16[17, 2]`, and the words that follow."""

    dtype: Word
    shape: "Value"
    traits: tuple[str, ...] = ()


class Items(tuple["Value", ...]):
    """A list or a tuple, and the line on which it starts: 0 if that is unknown."""

    line: int
    weight: int

    def __new__(cls, items: Iterable["Value"], line: int = 0) -> "Items":
        self = super().__new__(cls, items)
        self.line = line
        self.weight = 1 + sum(item.weight if isinstance(item, Items) else 1 for item in self)
        if self.weight > _MOST_ITEMS:
            raise Unreadable(line, f"it spells out more than {_MOST_ITEMS:,} items")
        return self


class Combination(Items):
    """One item of each factor of `itertools.product`."""


Value: TypeAlias = bool | int | float | complex | str | Word | Typed | Items | None
Names: TypeAlias = dict[str, "Value | Unreadable"]


class Resolver:
    def __init__(self, given: Mapping[str, Value] | None = None) -> None:
        """`given` names win over those that the text binds."""
        self._given = given or {}
        self._steps = 0
        self.used: set[str] = set()

    def value(self, node: ast.expr, names: Names) -> Value:
        self.step(node.lineno)
        match node:
            case ast.Constant(bool() | int() | float() | complex() | str() | None as constant):
                return constant
            case ast.List(elements) | ast.Tuple(elements):
                return Items(self._spread(elements, names), node.lineno)
            case ast.Name(name):
                return self._named(name, node.lineno, names)
            case ast.Attribute(owner, attribute):
                match self.value(owner, names):
                    case Word("np" | "numpy" | "torch" | "math") if attribute in _NOT_FINITE:
                        return float(attribute)
                    case Word(text):
                        return Word(f"{text}.{attribute}", node.lineno)
                    case Typed(dtype, shape, traits):
                        return Typed(dtype, shape, (*traits, attribute))
            case ast.Subscript(owner, index):
                match self.value(owner, names), self.value(index, names):
                    case Word() as dtype, sizes:
                        return Typed(dtype, sizes if isinstance(sizes, Items) else Items([sizes]))
                    case Items() as items, int(place) if -len(items) <= place < len(items):
                        return items[place]
                    case Items(), _:
                        raise Unreadable(node.lineno, "a comma is missing between two lists")
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                if isinstance(number := self.value(operand, names), int | float | complex):
                    return -number if isinstance(sign, ast.USub) else number
            case ast.BinOp(left, _, right):
                return _combined(node, self.value(left, names), self.value(right, names))
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                turns = self._turns(loops, names)
                return Items((self.value(element, each) for each in turns), node.lineno)
            case ast.Call(ast.Name("float"), [ast.Constant(str(text))], []) if text in _NOT_FINITE:
                return float(text)
            case ast.Call(ast.Name("list" | "tuple"), [inner], []):
                return self.items(inner, names)
            case ast.Call() if is_product(node):
                return self._product(node, names)
            case ast.Call(ast.Name("range"), [_, *_] as bounds, []) if len(bounds) <= 3:
                ends: list[Any] = [self.value(each, names) for each in bounds]
                if all(isinstance(each, int) for each in ends) and ends[2:] != [0]:
                    return Items(range(*ends)[:_MOST_ITEMS], node.lineno)
        raise _is_code(node)

    def step(self, line: int) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unreadable(line, "its loops take too many turns")

    def items(self, node: ast.expr, names: Names) -> Items:
        if not isinstance(value := self.value(node, names), Items):
            raise unset(value) if isinstance(value, Word) else _is_code(node)
        return value

    def _product(self, node: ast.Call, names: Names) -> Items:
        factors = []
        for factor in self._spread(node.args, names):
            if not isinstance(factor, Items):
                raise unset(factor) if isinstance(factor, Word) else _is_code(node)
            factors.append(factor)
        match [(each.arg, self.value(each.value, names)) for each in node.keywords]:
            case []:
                pass
            case [("repeat", int(times))] if 0 <= times <= _MOST_REPEATS:
                factors *= times
            case _:
                raise _is_code(node)
        # One more than is allowed is enough for `Items` to refuse it.
        rows = itertools.islice(
            itertools.product(*factors), _MOST_ITEMS // max(len(factors), 1) + 1
        )
        return Items((Combination(each, node.lineno) for each in rows), node.lineno)

    def _named(self, name: str, line: int, names: Names) -> Value:
        self.used.add(name)
        if name in self._given:
            return self._given[name]
        if isinstance(bound := names.get(name), Unreadable):
            raise bound
        if name in names:
            return bound
        return float(name) if name in _NOT_FINITE else _CONSTANTS.get(name, Word(name, line))

    def _spread(self, elements: list[ast.expr], names: Names) -> Iterator[Value]:
        for element in elements:
            if isinstance(element, ast.Starred):
                yield from self.items(element.value, names)
            else:
                yield self.value(element, names)

    def _turns(self, loops: list[ast.comprehension], names: Names) -> Iterator[Names]:
        if not loops:
            yield names
            return
        for condition in loops[0].ifs:
            raise _is_code(condition)
        for item in self.items(loops[0].iter, names):
            yield from self._turns(loops[1:], names | unpacked(loops[0].target, item))


def is_product(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("product") | ast.Attribute(ast.Name("itertools" | "it"), "product")):
            return True
        case ast.Call(ast.Name("list" | "tuple"), [inner], []):
            return is_product(inner)
    return False


def unpacked(target: ast.expr, value: Value) -> Names:
    match target, value:
        case ast.Name(name), _:
            return {name: value}
        case ast.Tuple(targets) | ast.List(targets), Items() if len(targets) == len(value):
            pairs = zip(targets, value, strict=True)
            return {name: each for pair in pairs for name, each in unpacked(*pair).items()}
    raise _is_code(target)


def unset(word: Word) -> Unreadable:
    if word.text.isidentifier():
        cure = f"give it one with --set {word.text}=VALUE, or put it in quotes"
        return Unreadable(word.line, f"the name {word.text!r} has no value: {cure}")
    return Unreadable(word.line, f"{word.text} is no dtype, and nothing here gives it a value")


def _combined(node: ast.BinOp, left: Value, right: Value) -> Value:
    match left, node.op, right:
        case Items(), ast.Add(), Items():
            return Items([*left, *right], node.lineno)
        case Items(), ast.Mult(), int() if 0 <= right * max(len(left), 1) <= _MOST_ITEMS:
            return Items([*left] * right, node.lineno)
        case int() | float() | complex(), _, int() | float() | complex():
            grows = isinstance(node.op, ast.Pow | ast.LShift) and abs(right) > _MOST_BITS
            try:
                number = None if grows else _ARITHMETIC[type(node.op)](left, right)
            except (KeyError, ArithmeticError, TypeError, ValueError):
                raise _is_code(node) from None
            if number is None or (isinstance(number, int) and number.bit_length() > _MOST_BITS):
                raise Unreadable(node.lineno, f"`{ast.unparse(node):.60}` is too large")
            result: Value = number
            return result
    for side in (left, right):
        if isinstance(side, Word):
            raise unset(side)
    raise _is_code(node)


def _is_code(node: ast.expr) -> Unreadable:
    text = ast.unparse(node)
    return Unreadable(node.lineno, f"`{text:.60}` is code, which is never run: write its value")
