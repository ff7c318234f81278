"""Phrases that error messages share."""

import difflib
from collections.abc import Iterable
from itertools import islice


def listed(values: Iterable[object], most: int = 6) -> str:
    """The first few values, quoted."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence with the closest known name, or with the choices when none is close."""
    choices = {str(choice).casefold(): choice for choice in known}
    close = difflib.get_close_matches(str(name).casefold(), choices, n=1)
    return f"Did you mean {choices[close[0]]!r}?" if close else f"There are: {listed(choices.values(), 12)}."


def counted(count: int, noun: str = "row") -> str:
    """A count with its noun: "1 row", "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
