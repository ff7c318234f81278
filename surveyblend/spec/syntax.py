"""R's spelling of a formula, rewritten as the Python that formulaic parses."""

import keyword
import re
from collections.abc import Collection

from surveyblend.core.errors import FormulaError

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


def split_sides(text: str, columns: Collection[str]) -> tuple[list[str], str]:
    """The outcomes and the right-hand side. Inside calls, operators get R's meaning and precedence."""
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
        elif token in columns and token != "." and ("." in token or keyword.iskeyword(token)):
            sides[-1][-1] += f"`{token}`"
        elif in_call or token.startswith("as."):
            sides[-1][-1] += IN_CALLS.get(token, " " if token.isspace() else token)
        else:
            sides[-1][-1] += token
    if len(sides) != 2 or not sides[1][0].strip():
        raise FormulaError(f"{text!r} needs one '~' with terms on its right, as in 'y ~ x' or 'y ~ 1'.")
    outcomes = [outcome.strip() for outcome in sides[0]]
    return ([] if outcomes == [""] else outcomes), sides[1][0]
