"""The weighted bivariate normal by brute force: no series, no compression, no change of coordinates."""

import numpy as np
from scipy import special, stats


def weight(signs, gamma, zx, zy):
    exponents = iter(gamma)
    a, b = (
        special.ndtr(sign * z) ** next(exponents) if sign else 0 * z
        for sign, z in zip(signs, (zx, zy), strict=True)
    )
    return a + b - a * b if any(signs) else 1 + a


def integrals(signs, gamma, rho, points=401):
    """The selected share, and the means, sds and correlation of the selected, on a dense grid."""
    grid = np.linspace(-9, 9, points)
    zx, noise = np.meshgrid(grid, grid)
    zy = rho * zx + np.sqrt(1 - rho**2) * noise
    mass = np.exp(-(zx**2 + noise**2) / 2) * weight(signs, gamma, zx, zy)
    covariance = np.cov(zx.ravel(), zy.ravel(), aweights=mass.ravel(), bias=True)
    sds = np.sqrt(np.diag(covariance))
    moments = [*(np.average(z, weights=mass) for z in (zx, zy)), *sds, covariance[0, 1] / sds.prod()]
    return mass.sum() * (grid[1] - grid[0]) ** 2 / (2 * np.pi), np.array(moments)


def log_densities(signs, params, data):
    mu, sigma, rho, gamma = params[:2], params[2:4], params[4], params[5:]
    z = (data - mu) / sigma
    parent = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).logpdf(z) - np.log(sigma).sum()
    return parent + np.log(weight(signs, gamma, *z.T) / integrals(signs, gamma, rho)[0])


def posterior_by_weighting(rng, priors, data, size):
    """Draws from the priors of the high-high model, with their likelihoods."""
    params = np.array([prior.rvs(size, random_state=rng) for prior in priors.values()])
    params[2:4] **= 0.5
    mu_x, mu_y, sigma_x, sigma_y, rho, *gamma = params
    nodes, masses = np.polynomial.hermite_e.hermegauss(10)
    share = sum(
        p * q * weight((1, 1), gamma, s, rho * s + np.sqrt(1 - rho**2) * t) / (2 * np.pi)
        for s, p in zip(nodes, masses, strict=True)
        for t, q in zip(nodes, masses, strict=True)
    )
    likelihood = np.ones(size)
    for x, y in data:
        zx, zy = (x - mu_x) / sigma_x, (y - mu_y) / sigma_y
        parent = stats.norm.pdf(zx) * stats.norm.pdf(zy, rho * zx, np.sqrt(1 - rho**2)) / (sigma_x * sigma_y)
        likelihood *= parent * weight((1, 1), gamma, zx, zy) / share
    return params.T, likelihood
