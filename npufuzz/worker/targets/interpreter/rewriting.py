"""Rewrite a kernel's source, so that Python runs it as Triton's compiler would read it."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import interpreter_semantic

from npufuzz.worker.targets.interpreter.libdevice import stand_in_for

HELPERS = "_npufuzz_helpers"
"""A global name, by which a rewritten function's frame is also known."""


class BranchOnBlock(TypeError):
    pass


def _boolean(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Element by element. Python's own `and` would drop half of a mask."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    join = interpreter_semantic.logical_and if is_and else interpreter_semantic.logical_or
    return functools.reduce(join, tensors) if tensors else value


def _negated(value: Any) -> Any:
    return interpreter_semantic.not_(value) if isinstance(value, tl.tensor) else not value


def _condition(value: Any) -> bool:
    if isinstance(value, tl.tensor) and value.handle.data.size > 1:
        raise BranchOnBlock("Boolean value of Tensor with more than one value is ambiguous")
    return bool(value)


def _loop(*bounds: Any, step: Any = None, **hints: Any) -> Iterator[Any]:
    """The variable is a tensor, which has `.to` and can overflow."""
    limits = [interpreter_semantic.to_tensor(each) for each in (*bounds, step) if each is not None]
    dtype = functools.reduce(interpreter_semantic.integer_promote_impl, (x.dtype for x in limits))
    numbers = [each.handle.data.item() for each in limits]
    for value in range(*[0] * (len(bounds) == 1), *numbers):
        yield interpreter_semantic.scalar_constant(value, dtype)


def _extreme(builtin: Any, elementwise: str, *values: Any, **options: Any) -> Any:
    if not any(isinstance(each, tl.tensor) for each in values):
        return builtin(*values)
    return functools.reduce(functools.partial(getattr(tl, elementwise), **options), values)


def _callee(function: Any) -> Any:
    if function is min or function is max:
        return functools.partial(_extreme, function, f"{function.__name__}imum")
    return stand_in_for(function) or function


_HELPERS = SimpleNamespace(
    assigned=lambda value: interpreter_semantic.to_tensor(value, False),
    boolean=_boolean,
    negated=_negated,
    condition=_condition,
    loop=_loop,
    callee=_callee,
    # The compiler wraps every constant in a `constexpr`.
    value=lambda constant: getattr(constant, "value", constant),
)


def _helper(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(HELPERS, ast.Load()), name, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_helper(name), list(args), [])


def _lazily(is_and: bool, operands: list[ast.expr]) -> ast.expr:
    nothing = ast.arguments([], [], None, [], [], None, [])
    return _call("boolean", ast.Constant(is_and), *(ast.Lambda(nothing, x) for x in operands))


class _Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        loop = node.iter if isinstance(node, ast.For) else None
        if isinstance(loop, ast.Call) and ast.unparse(loop.func).rpartition(".")[2] == "range":
            loop.func = _helper("loop")
        match node := self.generic_visit(node):
            case ast.Assign():
                node.value = _call("assigned", node.value)
            case ast.If() | ast.IfExp() | ast.While():
                node.test = _call("condition", node.test)
            case ast.Call():
                node.func = _call("callee", node.func)
            case ast.Attribute(attr="value", ctx=ast.Load()):
                return ast.copy_location(_call("value", node.value), node)
            case ast.BoolOp():
                return ast.copy_location(_lazily(isinstance(node.op, ast.And), node.values), node)
            case ast.UnaryOp(op=ast.Not()):
                return ast.copy_location(_call("negated", node.operand), node)
            case ast.Compare(ops=[_, _, *_]):
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                links: list[ast.expr] = [ast.Compare(a, [op], [b]) for op, (a, b) in pairs]
                return ast.copy_location(_lazily(True, links), node)
        return node


@functools.cache
def rewritten(function: Any) -> Any:
    lines, first = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(lines)))
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    # The signature has been evaluated once, in a scope that may be gone.
    parameters = definition.args
    definition.decorator_list, definition.returns, parameters.defaults = [], None, []
    parameters.kw_defaults = [None] * len(parameters.kwonlyargs)
    for each in ast.walk(parameters):
        if isinstance(each, ast.arg):
            each.annotation = None
    ast.increment_lineno(ast.fix_missing_locations(_Rewriter().visit(tree)), first - 1)
    names, defined = function.__globals__, dict[str, Any]()
    if function.__closure__:
        names = names | dict(inspect.getclosurevars(function).nonlocals)
    names[HELPERS] = _HELPERS
    exec(compile(tree, function.__code__.co_filename, "exec"), names, defined)
    new = defined[definition.name]
    new.__defaults__, new.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return new
