"""What the Python expression in a flag refers to, read from its syntax tree."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping

_DESCRIBE = frozenset({"shape", "size", "ndim", "dtype", "nbytes", "itemsize", "strides"})


@functools.lru_cache(maxsize=512)
def _nodes(expression: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    except (SyntaxError, ValueError, RecursionError):  # Evaluating the expression will report this.
        return []


def free_names(expression: str) -> set[str]:
    """Return the variables that the expression uses, less those that it binds itself."""
    nodes = _nodes(expression)
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    return {name.id for name in names} - bound - {name.id for name in names if isinstance(name.ctx, ast.Store)}


def replaced(expression: str, values: Mapping[str, str]) -> str:
    """Return the expression with some of its variables replaced by the Python in `values`."""
    names = {name for name in free_names(expression) if values.get(name, name) != name}

    class Replacer(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.parse(values[node.id], mode="eval").body if node.id in names else node

    return ast.unparse(Replacer().visit(ast.parse(expression.strip(), mode="eval"))) if names else expression


def contents_read(expression: str) -> set[str]:
    """Return the variables that the expression uses for more than their shape or dtype."""
    described: list[ast.AST] = []
    for node in _nodes(expression):
        if isinstance(node, ast.Attribute) and node.attr in _DESCRIBE:
            described += ast.walk(node.value)
        elif isinstance(node, ast.Call):
            function = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if function.endswith("_like") or function in ("len", *_DESCRIBE):
                described += [inner for argument in node.args[:1] for inner in ast.walk(argument)]
    used = {node.id for node in _nodes(expression) if isinstance(node, ast.Name) and node not in described}
    return used & free_names(expression)
