import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surveyblend as sb
from surveyblend.core.diagnostics import bulk_ess
from tests.oracles.matching import grid_gibbs, normal_files


def files(*sizes, seed=0, **settings):
    return normal_files(np.random.default_rng(seed), *sizes, **settings)[0]


def fit(data, formula="y + z ~ x", **settings):
    return sb.BayesianMatching(formula, random_state=0, **settings).fit(data)


def posterior(model):
    return {name: draws.to_numpy() for name, draws in model.to_idata(pointwise=False).posterior.items()}


def distances_from(oracle, model):
    """Kolmogorov-Smirnov statistics on the effective sizes. Chance exceeds 1.95 once in a thousand."""
    draws = posterior(model)
    correlations = [draws["correlation"][..., None], draws["common_correlation"][:, :, 0, ::-1]]
    ours = np.concatenate([draws["mu"], draws["sigma"], *correlations], axis=-1)
    return [
        stats.ks_2samp(a.ravel(), b.ravel()).statistic / np.sqrt(1 / bulk_ess(a) + 1 / bulk_ess(b))
        for a, b in zip(np.moveaxis(ours, -1, 0), np.moveaxis(oracle, -1, 0), strict=True)
    ]


@pytest.mark.parametrize(("sizes", "sweeps"), [((60, 40, 0), 1500), ((9, 7, 0), 600), ((14, 12, 4), 400)])
def test_shrinkage_posterior_is_that_of_the_grid_gibbs_sampler(sizes, sweeps):
    data = files(*sizes)
    oracle = grid_gibbs(data[["x", "y", "z"]].to_numpy(), np.random.default_rng(1), sweeps, 40, burn=100)
    oracle = np.concatenate(oracle, axis=-1)
    assert max(distances_from(oracle, fit(data, prior="shrinkage", draws=5000))) < 1.95
    assert max(distances_from(oracle, fit(data, draws=5000))) > 1.95  # the comparison can tell priors apart


def test_default_posterior_has_its_closed_forms():
    data = files(25, 20)
    model = fit(data, "y + z ~ x + g", draws=10_000)
    draws, b = posterior(model), data[data["source"] == "b"]
    X = np.column_stack([np.ones(20), b["x"], b["g"] == "south", b["g"] == "west"])
    coef, (rss,), *_ = np.linalg.lstsq(X, b["z"])
    assert_allclose(model.coef_["z"], coef)
    for term, sd in enumerate(np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * rss / 16)):
        assert (
            stats.kstest(draws["beta"][..., term, 1].ravel(), stats.t(16, coef[term], sd).cdf).statistic
            < 0.01
        )
    assert stats.kstest(rss / draws["residual_sd"][..., 1].ravel() ** 2, stats.chi2(16).cdf).statistic < 0.01


def test_moments_agree_with_whole_inverse_wishart_draws():
    data = files(14, 14)
    draws = posterior(fit(data, "y + z ~ x + g + I(x^2)", draws=5000))
    X = np.column_stack([data["x"], data["g"] == "south", data["g"] == "west", data["x"] ** 2])
    rng, beta = np.random.default_rng(0), draws["beta"].reshape(-1, 5, 2)
    sigma = stats.invwishart(28 + 4 - 2, np.cov(X.T) * 27).rvs(len(beta), rng)
    mean = X.mean(axis=0) + (np.linalg.cholesky(sigma / 28) @ rng.normal(size=(len(beta), 4, 1)))[..., 0]
    loadings = np.concatenate([np.tile(np.eye(4), (len(beta), 1, 1)), beta[:, 1:]], axis=2)
    joint = loadings.mT @ sigma @ loadings
    sd = np.sqrt(
        np.diagonal(joint, 0, 1, 2) + np.pad(draws["residual_sd"].reshape(-1, 2) ** 2, [(0, 0), (4, 0)])
    )
    expected = {
        "mu": (mean[:, None] @ loadings)[:, 0] + np.pad(beta[:, 0], [(0, 0), (4, 0)]),
        "sigma": sd,
        "common_correlation": (joint / sd[:, None] / sd[..., None])[:, :4, 4:].reshape(-1, 8),
    }
    for name, values in expected.items():
        gaps = stats.ks_2samp(draws[name].reshape(values.shape), values).statistic
        assert gaps.max() < 0.02, name


def test_heavy_tails_widen_the_sd_to_its_sampling_error():
    rng = np.random.default_rng(0)
    data = files(100, 4000)
    data.loc[100:, "z"] = rng.laplace(size=4000)
    expected = rng.laplace(size=(300, 4000)).std(axis=1).std()
    assert_allclose(fit(data).summary().loc["sigma[z]", "sd"], expected, rtol=0.15)


def test_bounds_and_the_prior_survive_any_sample_size():
    model = fit(files(30_000, 20_000))
    assert_allclose(model.bounds_, [0.3 - 0.8 * 0.75**0.5, 0.3 + 0.8 * 0.75**0.5], atol=0.01)
    summary = model.summary()
    assert_allclose(summary.loc["partial_correlation"].iloc[:4], [0, 3**-0.5, -0.95, 0.95])
    assert summary["ess"].min() > 3000
    assert summary["geweke"].abs().max() < 4


@pytest.mark.parametrize("prior", [0, 0.4, -1, stats.beta(8, 2, loc=-1, scale=2), stats.norm(0.3, 0.2)])
@pytest.mark.parametrize("method", ["model", "pmm"])
def test_the_prior_of_the_partial_correlation_reaches_the_fused_files(prior, method):
    model = fit(files(1500, 1500), partial_correlation=prior)
    mean, sd = (prior, 0) if np.isscalar(prior) else (prior.mean(), prior.std())
    assert_allclose(model.summary().loc["partial_correlation", ["estimate", "sd"]], [mean, sd], atol=0.002)
    partial = []
    for file in model.impute(20, method=method):
        residuals = [file[v] - np.polyval(np.polyfit(file["x"], file[v], 1), file["x"]) for v in "yz"]
        partial.append(np.corrcoef(residuals)[0, 1])
    assert_allclose([np.mean(partial), np.std(partial)], [mean, sd], atol=0.03)


@pytest.mark.parametrize("prior", ["uniform", stats.uniform(0, 0.9)])
def test_a_third_file_informs_the_partial_correlation(prior):
    data = files(3000, 3000, 500, partial=0.6)
    summary = fit(data, "y + z ~ x + g", partial_correlation=prior).summary()
    row = summary.loc["partial_correlation"]
    assert abs(row["estimate"] - 0.6) < 3 * row["sd"] < 0.09
    assert summary["ess"].min() > 1200


@pytest.mark.parametrize("prior", [-0.5, stats.uniform(-0.4, 0.2), stats.norm(-0.5, 0.02)])
def test_the_sampler_mixes_when_the_third_file_contradicts_the_prior(prior):
    assert fit(files(50, 50, 3000, partial=0.9), partial_correlation=prior).summary()["ess"].min() > 800


@pytest.mark.parametrize(("both", "prior"), [(0, 0.7), (30, "uniform")])
def test_transform_is_the_mean_of_the_imputations(both, prior):
    data = files(20, 20, both, partial=0.7)
    data.loc[0, "y"] = np.nan
    model = fit(data, partial_correlation=prior, draws=250)
    imputed = np.array([file[["y", "z"]] for file in model.impute(1000)])
    error = np.abs(imputed.mean(axis=0) - model.transform(data)[["y", "z"]].to_numpy())
    assert (error <= 4 * imputed.std(axis=0) / 1000**0.5 + 1e-9).all()


def test_with_a_symmetric_prior_transform_is_regression_matching():
    data, formula = files(), "y + z ~ x + g"
    expected = sb.RegressionMatching(formula).fit_transform(data)
    assert_allclose(fit(data, formula).transform(data)[["y", "z"]], expected[["y", "z"]])


def test_predictive_mean_matching_gives_real_values():
    data = files(40, 40, 5)
    data.loc[0, "y"] = np.nan
    for file in fit(data).impute(3, method="pmm", k=2):
        assert all(file[name].isin(data[name].dropna()).all() for name in "yz")


@pytest.mark.parametrize("prior", ["noninformative", "shrinkage"])
@pytest.mark.parametrize("both", [0, 10])
def test_units_and_row_order_do_not_matter(prior, both):
    data = files(60, 40, both)
    other = data.assign(x=data["x"] * 1e4 + 1e7, y=data["y"] / 1e6).sample(frac=1, random_state=0)
    first, second = (
        fit(frame, prior=prior).summary().filter(regex="corr|bound|z", axis=0) for frame in (data, other)
    )
    assert_allclose(first, second, atol=1e-4)


def test_weights_have_no_scale_and_clusters_widen_the_posterior():
    data = files(400, 400).assign(w=np.random.default_rng(1).uniform(1, 4, 800))
    data["area"] = data.groupby("source", observed=True)["z"].rank() // 20
    weighted = fit(data, design=sb.Design(weights="w")).summary()
    scaled = fit(data.assign(w=data["w"] * 100), design=sb.Design(weights="w")).summary()
    assert_allclose(scaled.iloc[:, :4], weighted.iloc[:, :4])
    clustered = fit(data, design=sb.Design(weights="w", psu="area")).summary()
    assert clustered.loc["mu[z]", "sd"] > 3 * weighted.loc["mu[z]", "sd"]


def test_log_likelihood_is_the_normal_density_of_what_was_observed():
    data = files(6, 6, 3)
    idata = fit(data, draws=5).idata_
    draw = idata.posterior.isel(chain=1, draw=2)
    beta, sd, r = (draw[name].to_numpy() for name in ("beta", "residual_sd", "partial_correlation"))
    errors = data[["y", "z"]].to_numpy() - beta[0] - np.outer(data["x"], beta[1])
    covariance = np.outer(sd, sd) * [[1, r], [r, 1]]
    expected = [
        stats.multivariate_normal(cov=covariance[np.ix_(e == e, e == e)]).logpdf(e[e == e]) for e in errors
    ]
    assert_allclose(idata.log_likelihood["outcomes"][1, 2], expected)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("y ~ x", {}, "two outcomes"),
        ("y + g ~ x", {}, "'g' must be numeric"),
        ("y + z ~ x + g", {"prior": "shrinkage"}, "one numeric common variable"),
        ("y + z ~ x", {"partial_correlation": 1.5}, "from -1 to 1"),
        ("y + z ~ x", {"partial_correlation": stats.norm()}, "31.7% of its mass"),
        ("y + z ~ x", {"partial_correlation": stats.bernoulli(0.5)}, "continuous"),
        ("y + z ~ x", {"partial_correlation": 1}, "contradicts"),
        ("y + twice ~ x", {}, "exact function"),
        ("y + line ~ x", {}, "determine 'line' exactly"),
    ],
)
def test_refusals(formula, settings, message):
    data = files(20, 20, 5)
    with pytest.raises(ValueError, match=message):
        fit(data.assign(twice=2 * data["y"], line=3 * data["x"]), formula, **settings)


def test_impute_refuses_what_it_would_ignore_or_cannot_give():
    model = fit(files(), draws=10)
    with pytest.raises(ValueError, match="k would be ignored"):
        model.impute(k=3)
    with pytest.raises(ValueError, match="only 40 draws"):
        model.impute(41)
