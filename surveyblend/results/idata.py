"""The one builder of ArviZ objects, and the one place that knows how ArviZ 0.23 and 1.x differ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from surveyblend.core.errors import DataError
from surveyblend.core.types import FloatArray

FORMAT_VERSION = 1  # of the groups, variables and attributes that users save as netCDF
UNASKED_ENTRIES = 8_000_000  # draws times rows, up to which pointwise groups are built unasked
MAX_ENTRIES = 250_000_000

Arrays = Mapping[str, Any]


class Pointwise(NamedTuple):
    """What a model with a likelihood offers for each row.

    The two functions are called only when their groups are wanted. They give arrays of shape
    (chain, draw, row), and ``observed`` holds arrays of shape (row,).
    """

    observed: Arrays
    log_likelihood: Callable[[], Arrays]
    posterior_predictive: Callable[[], Arrays]


@dataclass(frozen=True)
class Draws:
    """A fit's draws as plain arrays of shape (chain, draw, ...).

    ``dims`` names each variable's further axes, and ``coords`` labels them. ``design_based`` says that
    the draws are of a sampling distribution, not of a posterior.
    """

    posterior: Arrays
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    design_based: bool = False
    pointwise: Pointwise | None = None
    prior: Arrays | None = None
    sample_stats: Arrays | None = None


def build_idata(draws: Draws, attrs: Mapping[str, Any], pointwise: bool | None) -> Any:
    """``InferenceData`` under ArviZ 0.23, and ``DataTree`` under 1.x."""
    import xarray

    described = {
        "inference_library": "surveyblend",
        "inference_library_version": version("surveyblend"),
        "surveyblend_format": FORMAT_VERSION,
        "draws_are": "design-based sampling distribution" if draws.design_based else "posterior",
        **attrs,
        **draws.attrs,
    }
    arrays = {"posterior": draws.posterior, "prior": draws.prior, "sample_stats": draws.sample_stats}
    groups = {name: _dataset(group, draws) for name, group in arrays.items() if group}
    if pointwise and draws.pointwise is None:
        raise ValueError("This method has no likelihood for single rows, so pointwise=True would be ignored.")
    if draws.pointwise and pointwise is not False:
        sizes, observed = groups["posterior"].sizes, draws.pointwise.observed
        entries = sizes["chain"] * sizes["draw"] * max(len(values) for values in observed.values())
        if pointwise and entries > MAX_ENTRIES:
            raise DataError(
                f"Pointwise groups would hold {entries:,} values each, and the limit is {MAX_ENTRIES:,}. "
                "Use fewer draws."
            )
        groups["observed_data"] = _dataset(observed, draws, lead=(), default=("row",))
        if pointwise or entries <= UNASKED_ENTRIES:
            for name in ("log_likelihood", "posterior_predictive"):
                groups[name] = _dataset(getattr(draws.pointwise, name)(), draws, default=("row",))
        else:
            described["omitted"] = "log_likelihood and posterior_predictive: call to_idata(pointwise=True)"
    stored = {name: _storable(value) for name, value in described.items() if value is not None}
    groups["posterior"].attrs.update(stored)
    if version("arviz").startswith("0."):
        import arviz

        return arviz.InferenceData(attrs=stored, **groups)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=stored), **groups})


def _dataset(
    arrays: Arrays, draws: Draws, lead: tuple[str, ...] = ("chain", "draw"), default: tuple[str, ...] = ()
) -> Any:
    import xarray

    # Pointwise variables are named after users' columns, which must not collide with the axes or paths.
    safe = {
        name: f"{name}_" if name in ("chain", "draw", "row") else name.replace("/", "÷") for name in arrays
    }
    axes = {
        name: default if default and np.ndim(v) == len(lead) + 1 else draws.dims.get(name, ())
        for name, v in arrays.items()
    }
    dataset = xarray.Dataset({safe[name]: ((*lead, *axes[name]), values) for name, values in arrays.items()})
    coords = {dim: _labels(draws.coords.get(str(dim), range(size))) for dim, size in dataset.sizes.items()}
    return dataset.assign_coords(coords)


def _labels(values: Sequence[Any]) -> FloatArray | list[str]:
    """Numbers stay numbers. netCDF takes nothing else but text."""
    if isinstance(values, range) or all(
        isinstance(v, int | float | np.number) and not isinstance(v, bool) for v in values
    ):
        return np.asarray(values)
    return [str(value) for value in values]


def _storable(value: Any) -> Any:
    """netCDF takes only numbers and text as attributes."""
    return value if isinstance(value, int | float | np.number) and not isinstance(value, bool) else str(value)
