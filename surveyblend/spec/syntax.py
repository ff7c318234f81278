"""R's spelling of a formula, rewritten as the Python that formulaic parses."""

import keyword
import re
from collections.abc import Sequence

from surveyblend.core.errors import FormulaError
from surveyblend.spec.messages import suggestion

TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[\w.]+|%in%|%%|%/%|&&|\|\||!=|\s+|.""")
IN_CALLS = {
    "^": "**",
    "&": " and ",
    "&&": " and ",
    "|": " or ",
    "||": " or ",
    "!": " not ",
    "%in%": " in ",
    "%%": "%",
    "%/%": "//",
    "as.factor": "factor",
    "as.numeric": "as_numeric",
}


def _needs_alias(token: str) -> bool:
    return (
        token.startswith("`") or keyword.iskeyword(token) or bool(re.fullmatch(r"[^\W\d]\w*\.[\w.]*", token))
    )


def restore_names(code: str, columns: Sequence[str]) -> str:
    """Undo the aliases that `split_sides` gives to columns whose names Python cannot read."""
    return re.sub(r"\b_column(\d+)_\b", lambda match: columns[int(match[1])], code)


def _check_precedence(text: str) -> None:
    """R's %-operators bind more tightly than Python's. Refuse a mix that the two would read apart."""
    seen: list[set[str]] = [set()]  # the operators of the operand at hand, for each open bracket
    for token in TOKEN.findall(text):
        if token in "([":
            seen.append(set())
        elif token in ")]" and len(seen) > 1:
            seen.pop()
        elif token in (",", "&", "&&", "|", "||", "<", ">", "=", "!="):
            seen[-1] = set()
        elif len(seen) > 1:
            seen[-1].add(token)
            modulo = token in ("%%", "%/%") and seen[-1] & {"*", "/"}
            if modulo or ("%in%" in seen[-1] and seen[-1] & {"+", "-", "*", "/"}):
                raise FormulaError(
                    f"{text!r} mixes a %-operator with arithmetic. Add brackets to give the order."
                )


def split_sides(text: str, columns: Sequence[str]) -> tuple[list[str], str]:
    """The outcomes and the right-hand side. Inside calls, operators get R's meaning and precedence."""
    _check_precedence(text)
    sides: list[list[str]] = [[""]]
    calls: list[bool] = []  # for each open bracket, whether Python code stands inside it
    previous = ""
    for token in TOKEN.findall(text):
        in_call = any(calls)
        if token in "([{":
            calls.append(token != "(" or bool(re.fullmatch(r"[^\W\d][\w.]*", previous)))
        elif token in ")]}" and calls:
            calls.pop()
        previous = previous if token.isspace() else token
        if token == "~" and not calls:
            sides.append([""])
        elif token in ("|", "||") and not in_call:
            raise FormulaError(
                f"{text!r} has a '|': random effects such as (1 | g) are not supported. "
                "Name clusters in Design(psu=), or use C(g) for fixed effects."
            )
        elif len(sides) == 1 and not calls and token == "+":
            sides[0].append("")
        elif len(sides) == 1 and not in_call and token in ("-", "*", "/", ":", "^") and "~" in text:
            raise FormulaError(f"The left side of {text!r} has a {token!r}. Put arithmetic inside I(...).")
        elif in_call and (name := token.strip("`")) in columns and _needs_alias(token):
            sides[-1][-1] += f"_column{columns.index(name)}_"
        elif in_call and token.startswith("`"):
            raise FormulaError(
                f"{text!r} uses {token}, which is not a column. {suggestion(token[1:-1], columns)}"
            )
        elif in_call or token.startswith("as."):
            sides[-1][-1] += IN_CALLS.get(token, " " if token.isspace() else token)
        else:
            sides[-1][-1] += token
    if len(sides) != 2 or not sides[1][0].strip():
        raise FormulaError(f"{text!r} needs one '~' with terms on its right, as in 'y ~ x' or 'y ~ 1'.")
    outcomes = [outcome.strip() for outcome in sides[0]]
    return ([] if outcomes == [""] else outcomes), sides[1][0]
