"""Find the rows in Python text: a pasted table, calls, or a whole test file."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from npufuzz.common.model.rows import Option
from npufuzz.parent.importers.tables.cells import (
    as_python,
    holds_tensor,
    is_tensor,
    starts_with_tensor,
)
from npufuzz.parent.importers.tables.literals import (
    Items,
    Names,
    Resolver,
    Unreadable,
    Value,
    Word,
    is_product,
    unpacked,
)
from npufuzz_strategies.model.case import Variant

_USUAL_NAME = "shape_format"
_OF_A_PROGRAM = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Written:
    """A row, or a call with its arguments."""

    line: int
    value: Value
    function: str | None = None
    keywords: dict[str, Value] = field(default_factory=dict)
    upstream: Items | None = None
    """The arguments of `.backward()`."""
    within: str | None = None
    """For a spreadsheet's row, where it is. Only such a row has the fields below."""
    options: tuple[Option, ...] = ()
    variant: Variant | None = None


@dataclass
class Table:
    test: str
    """The function that it lies in."""
    name: str
    rows: list[Written] = field(default_factory=list)
    error: Unreadable | None = None


def parse(text: str) -> ast.Module:
    text = as_python(text)
    try:
        try:
            return ast.parse(text)
        except IndentationError as error:
            # A paste keeps the indentation of the test that it came from.
            try:
                return ast.parse(_dedented(text))
            except SyntaxError as second:
                raise (error if isinstance(second, IndentationError) else second) from None
    except SyntaxError as error:
        raise Unreadable(error.lineno or 0, error.msg) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Unreadable(0, str(error) or "it is nested too deeply") from None


def _dedented(text: str) -> str:
    lines = text.split("\n")
    code = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
    if not any(line.partition("#")[0].rstrip().endswith(":") for line in code):
        return "\n".join(line.lstrip() for line in lines)
    margin = code[0].removesuffix(code[0].lstrip())
    return "\n".join(line.removeprefix(margin) for line in lines)


def rows_of(value: Value, line: int = 0) -> list[Written]:
    """A list of lists is a table, unless it reads as one row: tensors beside other lists."""
    rows = [value]
    if isinstance(value, Items) and not starts_with_tensor(value):
        lists = all(isinstance(item, Items) or is_tensor(item) for item in value)
        nested = [holds_tensor(item) and not is_tensor(item) for item in value]
        if all(map(is_tensor, value)) or (lists and any(nested)) or sum(nested) > 1:
            rows = list(value)
    return [Written(getattr(row, "line", line), row) for row in rows]


def tables_in(module: ast.Module, resolver: Resolver) -> list[Table]:
    walk = _Walk(resolver, any(isinstance(each, _OF_A_PROGRAM) for each in module.body))
    walk.through(module.body, {}, "")
    tables = [table for key, table in walk.tables.items() if key not in walk.ingredients]
    return [table for table in tables if table.rows or table.error]


class _Walk:
    def __init__(self, resolver: Resolver, is_program: bool) -> None:
        self._resolver, self._is_program = resolver, is_program
        self.tables: dict[tuple[str, str], Table] = {}
        self.ingredients: set[tuple[str, str]] = set()
        """Tables that only serve to make others."""

    def through(self, statements: Sequence[ast.stmt], names: Names, test: str) -> None:
        for statement in statements:
            self._resolver.step(statement.lineno)
            match statement:
                case ast.Assign([ast.Name(name)], node) | ast.AnnAssign(ast.Name(name), _, node):
                    if node is not None:
                        names[name] = self._resolve(name, node, names, test)
                case ast.AugAssign(ast.Name(name), ast.Add(), node):
                    self._extend(name, node, names, test)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "extend"), [node])):
                    self._extend(name, node, names, test)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [node])):
                    self._extend(name, ast.copy_location(ast.List([node]), node), names, test)
                case ast.Expr(node) if not self._is_program:
                    self._bare(node, names, alone=len(statements) == 1)
                case ast.FunctionDef(name, arguments, body):
                    hidden = {each.arg for each in arguments.args}
                    self.through(body, {k: v for k, v in names.items() if k not in hidden}, name)
                case ast.ClassDef():
                    self.through(statement.body, dict(names), test)
                case ast.For():
                    self._loop(statement, names, test)
                case ast.If() | ast.With() | ast.Try():
                    self.through([*statement.body, *getattr(statement, "orelse", ())], names, test)
                case _:
                    _forget(statement, names)

    def _row_count(self) -> int:
        return sum(len(table.rows) for table in self.tables.values())

    def _table(self, test: str, name: str) -> Table:
        return self.tables.setdefault((test, name), Table(test, name))

    def _resolve(self, name: str, node: ast.expr, names: Names, test: str) -> Value | Unreadable:
        try:
            value = self._resolver.value(node, names)
        except Unreadable as error:
            if _looks_like_a_table(name, node):
                self._table(test, name).error = error
            return error
        if isinstance(value, Items) and (_USUAL_NAME in name or _holds_dtype_and_shape(value)):
            used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - {name}
            self.ingredients |= {(scope, each) for each in used for scope in (test, "")}
            table = self._table(test, name)
            table.rows += rows_of(value, node.lineno) if holds_tensor(value) else []
        return value

    def _extend(self, name: str, node: ast.expr, names: Names, test: str) -> None:
        before, more = names.get(name), self._resolve(name, node, names, test)
        if isinstance(before, Items) and isinstance(more, Items):
            names[name] = Items([*before, *more], before.line)
        else:
            names[name] = Unreadable(node.lineno, f"the value of {name!r} depends on code")

    def _loop(self, loop: ast.For, names: Names, test: str) -> None:
        # A loop over a table runs its rows, unless it builds another table of them.
        builds = any(map(_adds_rows, ast.walk(loop)))
        if is_product(loop.iter) and not builds:
            self._resolve("", loop.iter, names, test)
        try:
            items = self._resolver.items(loop.iter, names)
            turns = [unpacked(loop.target, item) for item in items]
        except Unreadable:
            items, turns = Items(()), [{}]
            _forget(loop.target, names)
        if holds_tensor(items) and not builds:
            _forget(loop, names)
            return
        before = self._row_count()
        for turn in turns:
            names.update(turn)
            self.through(loop.body, names, test)
        if before < self._row_count():
            used = (each.id for each in ast.walk(loop.iter) if isinstance(each, ast.Name))
            self.ingredients |= {(test, each) for each in used}
        elif is_product(loop.iter) and builds:
            self._resolve("", loop.iter, names, test)

    def _bare(self, node: ast.expr, names: Names, *, alone: bool) -> None:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return
        rows = self._table("", "").rows
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        if parts and all(isinstance(part, ast.Call) and not is_product(part) for part in parts):
            rows += [self._call(part, names) for part in parts]
            return
        value = self._resolver.value(node, names)
        if isinstance(value, Word):
            raise Unreadable(node.lineno, f"{value.text!r} is neither a row nor a call")
        # Without its brackets, a table is a tuple of rows on each line.
        if not alone and isinstance(node, ast.List):
            rows += rows_of(value) if _is_table_of_rows(value) else [Written(node.lineno, value)]
        else:
            rows += rows_of(value, node.lineno)

    def _call(self, node: ast.expr, names: Names) -> Written:
        assert isinstance(node, ast.Call)
        arguments = Items(self._resolver.value(each, names) for each in node.args)
        match node.func:
            case ast.Attribute(ast.Call() as forward, "backward") if not node.keywords:
                call = self._call(forward, names)
                return Written(call.line, call.value, call.function, call.keywords, arguments)
        if not isinstance(function := self._resolver.value(node.func, {}), Word):
            raise Unreadable(node.lineno, f"`{ast.unparse(node.func):.60}` names no op")
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None or keyword.arg in keywords:
                raise Unreadable(node.lineno, "give each keyword once, by its name")
            keywords[keyword.arg] = self._resolver.value(keyword.value, names)
        return Written(node.lineno, arguments, function.text, keywords)


def _adds_rows(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(_, "append"):
            return True
        case ast.Assign([ast.Name(name)], ast.List() | ast.ListComp()):
            return _USUAL_NAME in name
    return False


def _is_table_of_rows(value: Value) -> bool:
    return isinstance(value, Items) and not any(map(is_tensor, value))


def _holds_dtype_and_shape(value: Items) -> bool:
    """Stricter than a row's own reading, since a program has other lists too."""
    return any(
        isinstance(each[0], Word) and each[0].text.startswith(("np.", "numpy.", "torch."))
        for each in _lists_in(value)
        if starts_with_tensor(each)
    ) or any(map(is_tensor, value))


def _lists_in(value: Value) -> Iterator[Items]:
    if isinstance(value, Items):
        yield value
        for item in value:
            yield from _lists_in(item)


def _looks_like_a_table(name: str, node: ast.expr) -> bool:
    if is_product(node):
        text = f"{name} {ast.unparse(node)}"
        return _USUAL_NAME in text or ("dtype" in text and "shape" in text)
    if isinstance(node, ast.Call):
        return False
    for each in ast.walk(node):
        match each:
            case ast.List([ast.Attribute(ast.Name("np" | "numpy" | "torch")), _, ast.List()]):
                return True
    return _USUAL_NAME in name


def _forget(node: ast.AST, names: Names) -> None:
    """Names that code binds must not keep an earlier value."""
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
            names.pop(each.id, None)
