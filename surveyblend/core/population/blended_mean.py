"""Blend a probability sample's direct estimate with a panel's adjusted one, which shares its rows."""

from typing import NamedTuple

import numpy as np
from scipy import special

from surveyblend.core.blending.adaptive import AdaptivePosterior, adaptive_posterior, moderated
from surveyblend.core.blending.safe import safe_interval
from surveyblend.core.estimate import Estimate
from surveyblend.core.population.limits import ratio
from surveyblend.core.population.methods import Linearised, Piece
from surveyblend.core.population.stacked import Answers, Tally
from surveyblend.core.population.table_rows import Request, Rows, events, limits_at, table_rows
from surveyblend.core.types import FloatArray

SAFE_EVENTS = 10  # with fewer, a one-sided limit is too rough to be drawn in


def _row_values(piece: Piece) -> FloatArray:
    tally = piece.tally
    assert tally is not None
    assert not isinstance(tally.outcome, Answers)
    return tally.outcome * tally.scale[piece.sample.group]


def direct_estimate(adjusted: Linearised, y: FloatArray, total: bool) -> Linearised:
    """The reference's own estimate. A total is its mean times the subgroup's size, as the adjusted one is."""
    sample, _, loadings, _, _ = adjusted.pieces[1]
    assert loadings is not None
    tally: Tally = sample.tally(y)
    sizes, dispersion = tally.sizes, tally.dispersion
    if total:
        mean, inflation = tally.value[sample.group, 0], ratio(adjusted.unit, sizes.weight)[sample.group]
        y = mean + np.nan_to_num(y - mean) * inflation
        tally = sample.tally(y, total=True)
    deviations = None if sample.replicates is None else sample.deviations(tally, y)
    piece = Piece(sample, tally, np.zeros_like(loadings), deviations)
    value = np.where(sizes.rows[:, None] > 0, tally.value, np.nan)
    return Linearised(value, sizes, dispersion, adjusted.unit, sizes.psus, (piece,))


class Blend(NamedTuple):
    """Two correlated estimates of the same subgroups or differences."""

    direct: Linearised
    adjusted: Linearised
    request: Request

    def ingredients(self, level: float) -> tuple[Rows, Rows]:
        """Each estimate's rows. The adjusted one's add the correlation and the two parts of variance."""
        request, pairs = self.request._replace(level=level), self.request.pairs
        mine, (own, theirs) = self.direct.pieces[0], self.adjusted.pieces
        gap = Piece(
            theirs.sample,
            theirs.sample.tally(_row_values(theirs) - _row_values(mine), total=True),
            theirs.loadings,
            None
            if mine.deviations is None or theirs.deviations is None
            else theirs.deviations - mine.deviations,
        )
        spreads = [piece.spread(pairs) for piece in (mine, own, theirs, gap)]
        survey, panel, shared, apart = (s.variance if pairs is None else s.gaps for s in spreads)
        adjusted = table_rows(self.adjusted, spreads[1].plus(spreads[2]), request)
        correlation = ratio(survey + shared - apart, 2 * np.sqrt(survey * (panel + shared)))
        adjusted["correlation"] = np.clip(correlation, -1 + 1e-6, 1 - 1e-6)
        adjusted["panel_variance"], adjusted["reference_variance"] = panel, shared
        return table_rows(self.direct, spreads[0], request), adjusted

    def posterior(self, direct: Rows, adjusted: Rows) -> AdaptivePosterior:
        """The posterior of each row by itself, from the two estimates' 95% rows."""
        survey, panel, cross = _normal_forms(direct, adjusted, 0.95)
        return adaptive_posterior(
            survey, [panel], cross=moderated(cross, survey.covariance, panel.covariance)
        )

    def draw(self, rng: np.random.Generator, size: int) -> FloatArray:
        """Draws from the posterior of the whole population's estimate."""
        direct, adjusted = ({name: v[0, 0] for name, v in rows.items()} for rows in self.ingredients(0.95))
        if not direct["upper"] > direct["lower"]:
            return np.full(size, direct["estimate"])
        draws = self.posterior(direct, adjusted).draw(rng, size)[:, 0]
        return np.clip(draws, 0.0, 1.0) if self.request.share else draws

    def _safe(self, direct: Rows, survey: Estimate, panel: Estimate, cross: FloatArray) -> FloatArray:
        """The direct interval, with its error rate split between the two tails as the panel suggests."""
        request = self.request
        usual = np.array([direct["lower"], direct["upper"]])
        middle = np.nan_to_num(usual.mean(axis=0))[..., None]  # the direct interval may be lopsided
        safe = np.array(safe_interval(survey._replace(value=middle), [panel], request.level, cross=cross))
        few = request.indicator & (events(self.direct) < SAFE_EVENTS)
        if request.pairs is None:
            tails = special.ndtr((safe - middle) / survey.sd)[..., 0]
            found = limits_at(self.direct, self.direct.spread(), request, tails)
        else:
            found, few = safe[..., 0], few[request.pairs[0]] | few[request.pairs[1]]
        widest = [np.minimum(found[0], usual[0]), np.maximum(found[1], usual[1])]
        return np.where(few, widest, found)[..., None]

    def rows(self) -> Rows:
        """The blended rows, with the safe limits."""
        level = self.request.level
        direct, adjusted = self.ingredients(0.95)
        posterior = self.posterior(direct, adjusted)
        if level != 0.95:
            direct, adjusted = self.ingredients(level)
        survey, panel, cross = _normal_forms(direct, adjusted, level)
        usable, safe = direct["upper"] > direct["lower"], self._safe(direct, survey, panel, cross)
        found = [posterior.mean, posterior.sd, *posterior.interval(level), *safe]
        names = "estimate", "sd", "lower", "upper", "safe_lower", "safe_upper"
        rows = dict(direct)
        for name, column in zip(names, found, strict=True):
            rows[name] = np.where(usable, column[..., 0], direct[name.removeprefix("safe_")])
            if self.request.indicator and self.request.pairs is None and name != "sd":
                rows[name] = np.clip(rows[name], 0.0, 1.0 if self.request.share else np.inf)
        gain = np.where(usable, (survey.sd**2 / posterior.sd**2)[..., 0], 1.0)
        rows["effective_n"] = direct["effective_n"] * gain
        rows["n"], rows["missing"] = (direct[name] + adjusted[name] for name in ("n", "missing"))
        return rows


def borrowing(blend: Blend) -> Rows:
    """The two estimates, how far they are apart, and how much of the gap the blend takes."""
    direct, adjusted = blend.ingredients(0.95)
    gap, sds = adjusted["estimate"] - direct["estimate"], (direct["sd"], adjusted["sd"])
    noise = sds[0] ** 2 + sds[1] ** 2 - 2 * adjusted["correlation"] * sds[0] * sds[1]
    return {
        "direct": direct["estimate"],
        "direct_sd": sds[0],
        "adjusted": adjusted["estimate"],
        "adjusted_sd": sds[1],
        **{name: adjusted[name] for name in ("correlation", "panel_variance", "reference_variance")},
        "conflict": ratio(gap, np.sqrt(noise)),
        "panel_weight": ratio(blend.rows()["estimate"] - direct["estimate"], gap),
    }


def _normal_forms(direct: Rows, adjusted: Rows, level: float) -> tuple[Estimate, Estimate, FloatArray]:
    """Normal estimates whose intervals are as wide as the real ones, and their covariance.

    So skewness, few PSUs and shares of zero all reach the blend. An estimate without an interval gets a
    stand-in: the panel's is so vague that it has no say.
    """
    z = special.ndtri((1 + level) / 2)
    own, other = ((rows["upper"] - rows["lower"]) / (2 * z) for rows in (direct, adjusted))
    known = other > 0
    own, value = np.where(own > 0, own, 1.0), np.asarray(np.nan_to_num(direct["estimate"]))
    other = np.where(known, other, 1e4 * own)
    return (
        Estimate(value[..., None], own[..., None, None] ** 2),
        Estimate(np.where(known, adjusted["estimate"], value)[..., None], other[..., None, None] ** 2),
        np.asarray(known * adjusted["correlation"] * own * other)[..., None, None],
    )
