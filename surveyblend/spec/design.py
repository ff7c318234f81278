"""The columns that describe how a probability sample was drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from surveyblend.spec.messages import listed

REPLICATE_TYPES = ("jk1", "jkn", "brr", "fay", "sdr", "bootstrap")
LONELY_PSU = ("adjust", "average", "certainty", "remove")


@dataclass(frozen=True, repr=False)
class Design:
    """Column names that describe the probability rows, or the only sample.

    Parameters
    ----------
    weights : str, optional
        Sampling weights. Without them rows count equally, or as ``fpc`` implies.
    strata, psu : str, optional
        Strata and primary sampling units. PSU labels may repeat from one stratum to the next.
    fpc : str, optional
        The number of PSUs in each stratum's population, or the sampling fraction if no value exceeds 1.
    replicates : list of str, optional
        Replicate weights (whole weights, not multipliers), in place of ``strata``, ``psu`` and ``fpc``.
    replicate_type : {"jk1", "jkn", "brr", "fay", "sdr", "bootstrap"}
        Required with ``replicates``. Deviations are taken from the full-sample estimate.
    lonely_psu : {"adjust", "average", "certainty", "remove"}, optional
        What a stratum with one PSU adds to the variance: its deviation from the mean of all PSUs, the
        average of the other strata, or nothing (the last two). By default such a stratum is an error.
    source : str
        The column that names each row's sample.
    probability : str
        The probability sample's label in that column.
    fay_rho : float, optional
        Fay's coefficient. It is read off the replicates where they are plain multiples of the weights.
    replicate_scales : list of float, optional
        For ``"jkn"``: each replicate's (n - 1) / n, with n the PSUs of its stratum. It is worked out from
        ``strata``, or from the replicates where they are plain multiples of the weights.
    """

    weights: str | None = None
    strata: str | None = None
    psu: str | None = None
    fpc: str | None = None
    replicates: Sequence[str] | None = None
    replicate_type: str | None = None
    lonely_psu: str | None = None
    source: str = "source"
    probability: str = "probability"
    fay_rho: float | None = None
    replicate_scales: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for name in ("weights", "strata", "psu", "fpc", "source"):
            if not isinstance(getattr(self, name), str | None):
                raise ValueError(f"Design({name}=) takes the name of one column.")
        if self.lonely_psu not in (None, *LONELY_PSU):
            raise ValueError(f"lonely_psu must be one of {listed(LONELY_PSU)}, not {self.lonely_psu!r}.")
        ignored = ["fay_rho"] * (self.replicate_type != "fay")
        ignored += ["replicate_scales"] * (self.replicate_type != "jkn")
        if self.replicates is None:
            ignored += ["replicate_type"]
        else:
            self._check_replicates(self.replicates)
            ignored += ["psu", "fpc", "lonely_psu"] + ["strata"] * (self.replicate_type != "jkn")
        for name in ignored:
            if getattr(self, name) is not None:
                kind = "no replicates" if self.replicates is None else f"{self.replicate_type!r} replicates"
                raise ValueError(f"A design with {kind} would ignore {name}. Leave it out.")

    def _check_replicates(self, replicates: Sequence[str]) -> None:
        if isinstance(replicates, str) or not 2 <= len(set(replicates)) == len(replicates):
            raise ValueError("replicates must list two or more different columns.")
        object.__setattr__(self, "replicates", tuple(replicates))
        if self.replicate_type not in REPLICATE_TYPES:
            raise ValueError(f"Replicate weights need replicate_type, one of {listed(REPLICATE_TYPES)}.")
        if self.weights is None:
            raise ValueError("Replicate weights need the full sample's weights too.")
        if self.fay_rho is not None and not 0 <= self.fay_rho < 1:
            raise ValueError(f"fay_rho must be at least 0 and below 1, not {self.fay_rho!r}.")
        if self.replicate_scales is not None:
            object.__setattr__(self, "replicate_scales", tuple(self.replicate_scales))
            if len(self.replicate_scales) != len(replicates) or not all(
                s >= 0 for s in self.replicate_scales
            ):
                raise ValueError("replicate_scales needs one number, not negative, for each replicate.")

    @property
    def columns(self) -> tuple[str, ...]:
        """The design's own columns, without the source."""
        named = (self.weights, self.strata, self.psu, self.fpc, *(self.replicates or ()))
        return tuple(name for name in named if name is not None)

    def __repr__(self) -> str:
        given = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        shown = {k: f"[{listed(v, 3)}]" if isinstance(v, tuple) else repr(v) for k, v in given.items()}
        return f"Design({', '.join(f'{name}={value}' for name, value in shown.items())})"
