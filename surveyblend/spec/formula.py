"""A formula parsed into outcomes, terms and offsets, with every name checked."""

import ast
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from surveyblend.core.errors import FormulaError
from surveyblend.spec.messages import suggestion
from surveyblend.spec.syntax import restore_names, split_sides
from surveyblend.spec.vocabulary import CONSTANTS, FUNCTIONS, NAMESPACE


class Expression(NamedTuple):
    """A column, or code in which ``_0``, ``_1``, ... stand for its ``variables``."""

    name: str
    variables: tuple[str, ...]
    code: str | None = None
    compared: tuple[tuple[str, Any], ...] = ()  # (variable, constant) wherever the code compares the two


Term = tuple[Expression, ...]  # the factors of an interaction; none for the intercept


class Formula(NamedTuple):
    text: str
    outcomes: tuple[Expression, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]

    @property
    def covariates(self) -> tuple[Expression, ...]:
        """The distinct expressions in the terms."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the right-hand side reads."""
        return variables_of((*self.covariates, *self.offsets))


def variables_of(expressions: Sequence[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in expressions for name in expression.variables))


@lru_cache(maxsize=256)
def parse(text: str, columns: tuple[str, ...], reserved: tuple[str, ...] = ()) -> Formula:
    """Parse against a frame's columns. A ``.`` stands for all but the outcomes and the reserved ones."""
    left, right = split_sides(text, columns)
    outcomes = []
    for outcome in left:
        parsed = _terms(f"0 + {outcome}", text, columns, ())
        if len(parsed) != 1 or len(parsed[0]) != 1 or parsed[0][0] in outcomes:
            raise FormulaError(f"The left side of {text!r} must list different outcomes, joined by '+'.")
        outcomes.append(parsed[0][0])
    taken = {*reserved, *variables_of(outcomes)}
    everything = _terms(right, text, columns, [name for name in columns if name not in taken])
    terms = tuple(term for term in everything if not any(f.name.startswith("offset(") for f in term))
    offsets = [term for term in everything if term not in terms]
    if any(len(term) > 1 for term in offsets):
        raise FormulaError(f"An offset cannot be part of an interaction, as it is in {text!r}.")
    formula = Formula(text, tuple(outcomes), terms, tuple(term[0] for term in offsets))
    for expression in outcomes:
        if set(expression.variables) <= set(formula.variables):
            raise FormulaError(f"The outcome {expression.name!r} is on both sides of {text!r}.")
    if not terms:
        raise FormulaError(f"{text!r} has no terms. Write '~ 1' for an intercept alone.")
    return formula


def _terms(side: str, text: str, columns: tuple[str, ...], free: Sequence[str]) -> list[Term]:
    try:
        parsed = formulaic.Formula.from_spec(side, context={"__formulaic_variables_available__": list(free)})
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise FormulaError(
            f"{text!r} cannot be parsed: {reason} Put odd column names in `backticks`."
        ) from None
    for token in tokenize(side):  # a column that is only subtracted, as in "y ~ . - id", must exist too
        if token.kind.value == "name" and token.token != ".":
            _check_column(token.token, text, columns)
    terms = []
    for term in parsed:
        if str(term) != "1" and any(factor.eval_method.value == "literal" for factor in term.factors):
            raise FormulaError(f"{str(term)!r} in {text!r} is not a term. Put arithmetic inside I(...).")
        factors = [factor for factor in term.factors if factor.eval_method.value != "literal"]
        terms.append(
            tuple(_expression(f.expr, f.eval_method.value == "lookup", text, columns) for f in factors)
        )
    return terms


def _check_column(name: str, text: str, columns: tuple[str, ...]) -> None:
    if name not in columns:
        raise FormulaError(f"{text!r} uses {name!r}, which is not a column. {suggestion(name, columns)}")


def _expression(source: str, lookup: bool, text: str, columns: tuple[str, ...]) -> Expression:
    if lookup:
        return Expression(source, (source,))
    rewriter = _Rewriter(text, columns)
    code = ast.unparse(rewriter.visit(ast.parse(source, mode="eval")))
    if not rewriter.variables:
        raise FormulaError(f"{source!r} in {text!r} uses no column.")
    return Expression(
        restore_names(source, columns), tuple(rewriter.variables), code, tuple(rewriter.compared)
    )


class _Rewriter(ast.NodeTransformer):
    """Numbers the columns in some code, refuses unknown names, and makes logic work on arrays."""

    def __init__(self, text: str, columns: tuple[str, ...]) -> None:
        self.text, self.columns = text, columns
        self.variables: list[str] = []
        self.compared: list[tuple[str, Any]] = []

    def _call(self, operator: ast.AST, operands: list[ast.expr]) -> ast.AST:
        name = ast.Name(f"_{type(operator).__name__}")
        return _as_number(ast.Call(name, [self.visit(operand) for operand in operands], []))

    def visit_Name(self, node: ast.Name) -> ast.Name:
        name = restore_names(node.id, self.columns)
        if name in CONSTANTS and name not in self.columns:
            return node
        _check_column(name, self.text, self.columns)
        if name not in self.variables:
            self.variables.append(name)
        return ast.Name(f"_{self.variables.index(name)}")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if node.func.id not in NAMESPACE:
            raise FormulaError(
                f"{self.text!r} calls {node.func.id!r}, which formulas do not offer. "
                f"{suggestion(node.func.id, FUNCTIONS)} You can also compute the column beforehand."
            )
        return ast.Call(node.func, [self.visit(x) for x in node.args], [self.visit(x) for x in node.keywords])

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._call(node.op, node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            self._call(node.op, [node.operand]) if isinstance(node.op, ast.Not) else self.generic_visit(node)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [node.left, *node.comparators]
        values = [x.value for x in ast.walk(node) if isinstance(x, ast.Constant)]
        values += [CONSTANTS[x.id] for x in sides if isinstance(x, ast.Name) and x.id in ("TRUE", "FALSE")]
        values = [value for value in values if isinstance(value, str)] or values
        names = [restore_names(side.id, self.columns) for side in sides if isinstance(side, ast.Name)]
        self.compared += [(name, value) for name in names for value in values]
        if isinstance(node.ops[0], ast.In):
            return self._call(node.ops[0], sides)
        return _as_number(
            ast.Compare(self.visit(node.left), node.ops, [self.visit(x) for x in node.comparators])
        )


def _as_number(truth: ast.expr) -> ast.AST:
    """R adds truth values as numbers, where NumPy takes their logical or."""
    return ast.BinOp(truth, ast.Mult(), ast.Constant(1.0))
