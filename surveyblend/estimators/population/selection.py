"""The selection model that propensity weighting and the doubly robust estimate share."""

from surveyblend.core.errors import DataError
from surveyblend.core.matrix import Matrix
from surveyblend.core.population.propensity import LINKS, calibrated_propensity, pseudo_likelihood
from surveyblend.core.population.tabulation import Scores
from surveyblend.core.population.weighting import Weighting, unseen
from surveyblend.core.types import FloatArray
from surveyblend.core.variance import Replicates
from surveyblend.estimators.base import check_choice
from surveyblend.spec.data import Data

METHODS = {"mle": pseudo_likelihood, "calibrated": calibrated_propensity}
VAST = 1e6  # an unknown population is taken to be this many times the sample


def check_selection(method: str, link: str) -> None:
    check_choice("method", method, tuple(METHODS))
    check_choice("link", link, tuple(LINKS))


def fit_selection(
    data: Data,
    X: Matrix,
    kept: FloatArray,
    reference: Scores,
    replicates: Replicates | None,
    sized: bool,
    method: str,
    link: str,
) -> Weighting:
    """Inverse-propensity weights, refitted on any replicates of the reference."""
    other, scale = reference.X, 1.0 if sized else VAST * len(X) / reference.times.sum()
    assert other is not None
    if not sized:
        data.notes.append("The population's size is unknown, so the sample is taken to be a tiny part of it.")

    def fit(weights: FloatArray, kept: FloatArray, start: FloatArray | None) -> Weighting:
        return METHODS[method](X, kept, Scores(other, weights * scale), LINKS[link], start)

    try:
        weighting = fit(reference.times, kept, None)
    except DataError as error:
        raise DataError(
            f"The selection model has no solution. {error} Where a level has more rows in {X.label} than the "
            "reference's weights give the whole population, use Calibration."
        ) from None
    return weighting.refitted(replicates, lambda w: fit(w, 1.0 - unseen(X, other, w), weighting.coef).weights)
