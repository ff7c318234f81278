"""The price of each vendor's sample."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from surveyblend.core.types import FloatArray
from surveyblend.spec.messages import listed, suggestion


def read_costs(costs: Any, vendors: Sequence[str], notes: list[str]) -> FloatArray:
    """A positive cost for each vendor. One that is left out, missing or zero is the mean of the others."""
    if not isinstance(costs, Mapping | pd.Series):
        raise ValueError(f"costs must map each vendor's name to its cost, not be a {type(costs).__name__}.")
    given: dict[str, float] = {}
    for key, cost in costs.items():
        name = str(key)
        if name not in vendors:
            raise ValueError(f"costs names {name!r}, which is not a vendor. {suggestion(name, vendors)}")
        if name in given:
            raise ValueError(f"costs names {name!r} twice.")
        if pd.isna(cost) is True:
            cost = 0.0
        if isinstance(cost, bool) or not isinstance(cost, Real | Decimal) or not 0 <= float(cost) < math.inf:
            raise ValueError(f"The cost of {name!r} must be a finite number, 0 or more, not {cost!r}.")
        given[name] = float(cost)
    values = np.array([given.get(name, 0.0) for name in vendors])
    if not values.any():
        raise ValueError("costs must give a cost above 0 for at least one vendor.")
    if lacking := [name for name, cost in zip(vendors, values, strict=True) if cost == 0]:
        values[values == 0] = mean = values[values > 0].mean()
        notes.append(
            f"No cost was given for {listed(lacking, 100)}. The mean of the others, {mean:,.6g}, is used."
        )
    return values
