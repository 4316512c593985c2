"""Rewrites tests to call `Checks`."""

from __future__ import annotations

import ast

from .checks import NAME

_OPERATORS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip


def _call(method: str, *arguments: object) -> ast.expr:
    function = ast.Attribute(ast.Name(NAME, ast.Load()), method, ast.Load())
    values = [
        a if isinstance(a, ast.expr) else ast.parse(repr(a), mode="eval").body for a in arguments
    ]
    return ast.Call(function, values, [])


def _calls(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Call) for part in ast.walk(node))


def _described(node: ast.expr) -> tuple[str, list[str]]:
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return ast.unparse(node)[:300], sorted(names - {"self"})


class _Rewriter(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test = node.test
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            left, right, operator = test.left, test.comparators[0], _OPERATORS[type(test.ops[0])]
            swap = operator == "==" and _calls(right) and not _calls(left)
            swap = swap and not isinstance(left, (ast.Name, ast.Attribute, ast.Subscript))
            described = _described(right if swap else left)
            node.test = _call(
                "compare", self.visit(left), operator, self.visit(right), *described, swap
            )
        else:
            wanted = True
            if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                test, wanted = test.operand, False
            described = _described(test)
            node.test = _call("truth", self.visit(test), wanted, *described)
        node.msg = _call("why", node.msg)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.left = self._honest(node.left)
        node.comparators = [self._honest(side) for side in node.comparators]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """unittest's and NumPy's `assert...` functions compare their arguments."""
        if getattr(node.func, "attr", getattr(node.func, "id", "")).startswith("assert"):
            node.args = [self._honest(argument) for argument in node.args]
            return node
        return self.generic_visit(node)

    def _honest(self, node: ast.expr) -> ast.expr:
        if isinstance(node, (ast.Starred, ast.Constant)):
            return node
        return _call("honest", self.visit(node))


def rewrite(tree: ast.AST) -> ast.AST:
    rewritten: ast.AST = _Rewriter().visit(tree)
    return ast.fix_missing_locations(rewritten)
