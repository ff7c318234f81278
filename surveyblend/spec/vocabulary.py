"""The functions and constants that a formula may use. The caller's variables are never among them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from surveyblend.spec.columns import plain_level


class Coded(NamedTuple):
    """Values to be treated as a factor."""

    values: Any
    contrasts: Any = None
    levels: tuple[Any, ...] | None = None
    baseline: Any = None


def _factor(values: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None) -> Coded:
    coded = values if isinstance(values, Coded) else Coded(values)
    order = coded.levels if levels is None else tuple(map(plain_level, levels))
    return coded._replace(contrasts=contrasts() if isinstance(contrasts, type) else contrasts, levels=order)


def _cut(values: Any, breaks: Sequence[float], labels: Any = None, right: bool = True) -> Coded:
    binned = pd.cut(values, list(breaks), right=right, labels=labels)
    return Coded(binned if labels else binned.cat.rename_categories(str))


CONSTANTS: dict[str, Any] = {
    "np": np,
    "TRUE": True,
    "FALSE": False,
    "Inf": np.inf,
    "pi": np.pi,
    **{name: TRANSFORMS[name] for name in ("contr", "Treatment", "Sum", "Helmert", "Poly", "Diff")},
}
FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("scale", "center", "poly", "bs", "cr", "cc")},
    **{name: getattr(np, name) for name in ("exp", "sqrt", "abs", "log2", "log10", "log1p", "expm1")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "round", "sign")},
    "log": lambda values, base=np.e: np.log(values) / np.log(base),
    "ceiling": np.ceil,
    "pmin": lambda *values: reduce(np.minimum, values),
    "pmax": lambda *values: reduce(np.maximum, values),
    "ifelse": np.where,
    "I": lambda values: values,
    "offset": lambda values: values,
    "as_numeric": lambda values: values.astype(float),
    "c": lambda *values: list(values),
    "C": _factor,
    "factor": _factor,
    "relevel": lambda values, ref: _factor(values)._replace(baseline=ref),
    "cut": _cut,
}
# What R's logical operators become, since Python's own do not work on arrays.
OPERATORS: dict[str, Any] = {
    "_And": lambda *values: reduce(np.logical_and, values),
    "_Or": lambda *values: reduce(np.logical_or, values),
    "_Not": np.logical_not,
    "_In": lambda values, choices: pd.Series(values).isin(pd.Series(choices)),
}
NAMESPACE = CONSTANTS | FUNCTIONS | OPERATORS
