"""A function or class as tokens that leave out its layout, types, docstrings and messages."""

import ast
import dis
import inspect
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

_Definition = ast.FunctionDef | ast.Lambda | ast.ClassDef
_PASSED_OVER = {"annotation", "returns", "ctx", "kind", "type_comment", "simple", "msg", "cause"}
# These decide whether a case is measured, and not what it computes.
_GUARDS = {"Skipped", "Unsupported", "require_memory"}
_Token = str | tuple[str, str]  # The second is a name, and the attribute that is taken from it.


@cache
def tokens_of(code: type | CodeType) -> tuple[list[_Token], set[str]]:
    """A definition as tokens, and the names that stand for nothing outside it."""
    try:
        root = _find(code, _definitions(inspect.getfile(code)))
    except (OSError, TypeError, LookupError):  # It was made by `exec` or by a factory.
        steps = dis.get_instructions(code) if isinstance(code, CodeType) else ()
        return [f"{s.opname} {getattr(s.argval, 'co_code', s.argval)}" for s in steps], set()
    bound = {
        node.arg if isinstance(node, ast.arg) else getattr(node, "id", getattr(node, "name", ""))
        for node in ast.walk(root)
        if isinstance(node, ast.arg | _Definition) or isinstance(getattr(node, "ctx", 0), ast.Store)
    }
    outer = {*_global_names(code), *code.co_freevars} if isinstance(code, CodeType) else set()
    tokens = [
        t for name, part in ast.iter_fields(root) if name != "name" for t in _field(name, part)
    ]
    return tokens, bound - outer


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _find(code: type | CodeType, definitions: list[_Definition]) -> _Definition:
    if isinstance(code, type):
        return {d.name: d for d in definitions if isinstance(d, ast.ClassDef)}[code.__name__]
    found = [
        node
        for node in definitions
        if getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    # Of several lambdas on one line, it is the last that starts before all of its instructions.
    positions: Any = getattr(code, "co_positions", tuple)()  # Python 3.10 has none.
    starts = [(line, column) for line, _, column, end in positions if end]
    before = [n for n in found if all((n.lineno, n.col_offset) < start for start in starts)]
    return sorted(before or found, key=lambda node: node.col_offset)[-1]


@cache
def _definitions(filename: str) -> list[_Definition]:
    tree = ast.parse(Path(filename).read_bytes())
    return [node for node in ast.walk(tree) if isinstance(node, _Definition)]


def _field(name: str, part: object) -> Iterator[_Token]:
    # Empty fields are left out, since new releases of Python add some.
    if name not in _PASSED_OVER and (tokens := list(_tokens(part))):
        yield from (name, *tokens)


def _tokens(node: object) -> Iterator[_Token]:
    match node:
        case list():
            yield from (token for item in node for token in _tokens(item))
        case ast.Name(id=name) | ast.arg(arg=name):
            yield name, ""
        case ast.Attribute(value=ast.Name(id=name), attr=attribute):
            yield name, attribute
        case ast.Constant(value=value):
            yield repr(value)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _tokens(ast.Assign([target], value))
        case ast.Expr(value=ast.Constant()) | None:  # A docstring.
            pass
        case ast.If(
            test=test, body=[ast.Raise(exc=ast.Call(func=ast.Name(id=name)))], orelse=[]
        ) if name in _GUARDS:
            # The test is kept only if it sets something for the code that follows.
            yield from _tokens([n for n in ast.walk(test) if isinstance(n, ast.NamedExpr)])
        case ast.Expr(value=ast.Call(func=ast.Name(id=name))) if name in _GUARDS:
            pass
        case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="mark"))):
            pass  # Another parameter of a test is another case, and leaves this one as it was.
        case ast.Raise():
            yield "raise"
        case ast.AST():
            yield type(node).__name__
            yield from (t for name, part in ast.iter_fields(node) for t in _field(name, part))
            yield "end"
        case _:
            yield repr(node)
