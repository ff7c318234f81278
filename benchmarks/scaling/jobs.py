"""What is timed: for each job, a first call and then the calls on its result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.pyplot as plt

import surveyblend as sb

from .shapes import Workload

Call = Callable[[Any, Workload], Any]


class Job(NamedTuple):
    start: Callable[[Workload], Any]
    calls: dict[str, Call] = {}  # noqa: RUF012  (timed on every shape)
    extras: dict[str, Call] = {}  # noqa: RUF012  (timed on the first shape alone)
    first: str = "fit"


def reads(*names: str) -> dict[str, Call]:
    """Attributes, and methods that need no argument."""

    def read(name):
        return lambda model, _: value() if callable(value := getattr(model, name)) else value

    return {name: read(name) for name in names}


def plots(*names: str, given: Callable[[Any], Any] = lambda model: model) -> dict[str, Call]:
    """Plots of a result, drawn to pixels."""

    def draw(name):
        def call(model, _):
            getattr(sb.plots, name)(given(model))
            plt.gcf().canvas.draw()
            plt.close("all")

        return call

    return {f"plots.{name}": draw(name) for name in names}


def fits(estimator: str, left: str, calls=None, extras=None, *, on="stacked", right="", **settings) -> Job:
    def fit(w):
        design = None if on in ("files", "panel") else w.design
        model = getattr(sb, estimator)(
            f"{left} ~ {right or w.right}", design=design, random_state=0, **settings
        )
        return model.fit(getattr(w, on))

    return Job(fit, reads("summary") | (calls or {}), reads("idata_", "_repr_html_") | (extras or {}))


def mixture_regression(w):
    auxiliary = " + ".join(w.covariates[1:])
    return sb.PatternMixtureRegression("y ~ x0", auxiliary=auxiliary, design=w.design, random_state=0).fit(
        w.stacked
    )


def rake_to_microdata(w):
    population = sb.Population.from_frame(w.survey, weights="weight")
    return sb.Calibration(f"y ~ {w.right}", population=population).fit(w.panel)


PREDICT = {
    "predict": lambda model, w: model.predict(w.stacked),
    "predict(level=)": lambda model, w: model.predict(w.stacked, level=0.95),
}
BLEND = reads("borrowing_", "hotelling_", "by_sample") | {"score": lambda model, w: model.score(w.survey)}
ESTIMATE = {"estimate(by=)": lambda model, w: model.estimate(by="group")}
QUANTILE = {"estimate(quantile)": lambda model, w: model.estimate("y", statistic="quantile", quantiles=[0.5])}
WEIGHTS = reads("weights_", "diagnostics_", "balance") | QUANTILE | plots("balance", "weights")
MIXTURE = reads("sensitivity") | {"tipping_point": lambda model, w: model.tipping_point(0.45)}
VENDORS = reads("compare", "errors", "means", "subsets", "worst_case", "crossfit_rmse_", "bootstrap")
TRANSFORM = {"transform": lambda model, w: model.transform(w.files)}
MATCH = reads("agreement", "margins", "distribution") | plots("margins")
IMPUTE = {"impute(5)": lambda model, w: list(model.impute(5))}
DONORS = {"impute(5, pmm)": lambda model, w: list(model.impute(5, method="pmm"))}
BIVARIATE = reads("bias", "contributions", "criteria") | plots(
    "selected_density", "weight_surface", "prior_posterior"
)

JOBS = {
    "stack": Job(lambda w: sb.stack(probability=w.survey, panel=w.panel), first="call"),
    "ProbabilityKFold": Job(lambda w: list(sb.ProbabilityKFold().split(w.stacked)), first="split"),
    "SurveyRegression": fits("SurveyRegression", "y", PREDICT),
    "SurveyRegression, logit": fits("SurveyRegression", "yes", family="binomial"),
    "BlendedRegression": fits("BlendedRegression", "y", {}, PREDICT | BLEND | plots("coefficients")),
    "BlendedRegression, logit": fits("BlendedRegression", "yes", family="binomial"),
    "VendorAverage": fits("VendorAverage", "y", {}, PREDICT, on="vendors"),
    "VendorAverage, LASSO": fits(
        "VendorAverage",
        "y",
        {},
        VENDORS | plots("subset_errors", "vendor_methods", "vendor_weights"),
        on="vendors",
        method="lasso",
    ),
    "ProxyPatternMixture": fits("ProxyPatternMixture", "y", {}, MIXTURE),
    "ProxyPatternMixture, binary": fits(
        "ProxyPatternMixture",
        "yes",
        {},
        MIXTURE | plots("sensitivity", "proxy_strength", "against_benchmark"),
    ),
    "PatternMixtureRegression": Job(mixture_regression, reads("summary"), reads("idata_") | MIXTURE),
    "BayesianMatching": fits(
        "BayesianMatching",
        "y + z",
        TRANSFORM,
        IMPUTE | DONORS | MATCH | reads("geweke") | plots("bounds"),
        on="files",
    ),
    "RegressionMatching": fits("RegressionMatching", "y + z", TRANSFORM, on="files"),
    "HotDeck": fits("HotDeck", "z", TRANSFORM, IMPUTE | reads("reuse", "matches_"), on="files"),
    "compare_files": Job(lambda w: sb.compare_files(w.files, w.covariates), first="call"),
    "frechet_bounds": Job(lambda w: sb.frechet_bounds("yes + grade ~ x0 + f0", w.files), first="call"),
    "rank_common_variables": Job(
        lambda w: sb.rank_common_variables(f"yes + grade ~ {w.right}", w.files), first="call"
    ),
    "WeightedBivariate": fits("WeightedBivariate", "y + z", {}, BIVARIATE, on="panel", right="1"),
    "SurveyMean": fits("SurveyMean", "y + yes", ESTIMATE, QUANTILE, right="1"),
    "Calibration": fits("Calibration", "y + yes", ESTIMATE, WEIGHTS),
    "Calibration to a Population": Job(rake_to_microdata, reads("summary")),
    "PropensityWeighting": fits("PropensityWeighting", "y + yes", ESTIMATE, WEIGHTS),
    "MassImputation": fits("MassImputation", "y", ESTIMATE),
    "MassImputation, PMM": fits("MassImputation", "y", ESTIMATE, method="pmm"),
    "DoublyRobust": fits(
        "DoublyRobust", "y", ESTIMATE, plots("estimates", given=lambda model: {"ours": model})
    ),
    "BlendedMean": fits("BlendedMean", "y", ESTIMATE, reads("borrowing_")),
}
