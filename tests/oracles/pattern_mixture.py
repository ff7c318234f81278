"""Slow, plain versions of the pattern-mixture model, and populations that follow it with a known phi."""

import numpy as np
import pandas as pd
from scipy import optimize, special


def gibbs_probit(rng, X, y, sweeps, warmup=200):
    """Data augmentation under a flat prior: a latent normal for every row, then the coefficients."""
    covariance = np.linalg.inv(X.T @ X)
    projection, factor, sign = covariance @ X.T, np.linalg.cholesky(covariance), 2.0 * y - 1
    coef, kept = np.zeros(X.shape[1]), []
    for _ in range(warmup + sweeps):
        margin = sign * (X @ coef)
        latent = sign * (margin - special.ndtri(rng.random(len(y)) * special.ndtr(margin)))
        coef = projection @ latent + factor @ rng.standard_normal(len(coef))
        kept.append(coef)
    return np.array(kept[warmup:])


def two_step(X, y):
    """The probit coefficients and rho, by a general optimiser."""
    sign, threshold = 2.0 * y - 1, special.ndtri(y.mean())
    coef = optimize.minimize(lambda b: -special.log_ndtr(sign * (X @ b)).mean(), 0 * X[0], tol=1e-9).x
    x = (X @ coef - np.mean(X @ coef)) / np.std(X @ coef)

    def loss(rho):
        return -special.log_ndtr(sign * (threshold + rho * x) / np.sqrt(1 - rho**2)).sum()

    return coef, optimize.minimize_scalar(loss, bounds=(0, 0.9999), options={"xatol": 1e-9}).x


def proportions(rng, X, y, coefs, mean, covariance, corrected):
    """The population's proportion and rho at each draw of the coefficients, with a uniform phi.

    The sample's rows get a Bayesian bootstrap. ``corrected`` takes out the overfitting as the manual
    describes; without it, rho squared is v / (1 + v) for a proxy of variance v.
    """
    best, best_rho = two_step(X, y)
    fitted = X @ best - np.mean(X @ best)
    overshoot = np.mean(X @ coefs.mean(axis=0) * fitted) / fitted.var()
    stretch = best_rho / np.sqrt(1 - best_rho**2) / fitted.std() / overshoot**2 if corrected else 1.0
    results = []
    for coef in coefs:
        x, shares, phi = X @ coef, rng.dirichlet(np.ones(len(X))), rng.random()
        centre = shares @ x
        variance, others = shares @ (x - centre) ** 2, coef @ covariance @ coef
        if corrected:
            along = np.mean(x * fitted) / fitted.var()
            across = coef - along * best
            signal = fitted.var() - np.var(X @ across)
            if signal <= 0 or (sd := np.sqrt(signal) + (along - 1) * fitted.std()) <= 0:
                continue
            others += sd**2 - x.var() - 2 * (across @ covariance @ across - np.var(X @ across))
            variance *= sd**2 / x.var()
        rho = np.sqrt(stretch**2 * variance / (1 + stretch**2 * variance))
        gain = (phi + (1 - phi) * rho) / (phi * rho + 1 - phi)
        latent = special.ndtri(shares @ special.ndtr(x)) + gain * (mean @ coef - centre) / np.sqrt(variance)
        if (spread := 1 + gain**2 * (others / variance - 1)) > 0:
            results.append((special.ndtr(latent / np.sqrt(spread)), rho))
    return np.array(results).T


class World:
    """Normal covariates z0, z1, ... and an outcome u, in which selection depends on a known index alone.

    The index mixes the standardised proxy and outcome by phi. It is standard normal among the selected, and
    has mean ``shift`` and sd ``stretch`` among the others. Given the index, the two groups are alike.
    """

    def __init__(self, phi, rho=0.5, covariates=3, threshold=0.3, shift=-0.5, stretch=1.05):
        self.phi, self.rho, self.threshold, self.shift, self.stretch = phi, rho, threshold, shift, stretch
        self.names = [f"z{j}" for j in range(covariates)]
        self.right = " + ".join(self.names)
        self.spread = np.sqrt(1 - 2 * phi * (1 - phi) * (1 - rho))
        self.on_z = (1 - phi + phi * rho) / self.spread / np.sqrt(covariates)
        self.on_u = ((1 - phi) * rho + phi) / self.spread

    def people(self, rng, n, selected=True):
        z = rng.standard_normal((n, len(self.names)))
        x = z.sum(axis=1) / np.sqrt(len(self.names))
        u = self.rho * x + np.sqrt(1 - self.rho**2) * rng.standard_normal(n)
        if not selected:
            move = self.shift + (self.stretch - 1) * ((1 - self.phi) * x + self.phi * u) / self.spread
            z, u = z + self.on_z * move[:, None], u + self.on_u * move
        return pd.DataFrame(
            {**dict(zip(self.names, z.T, strict=True)), "u": u, "y": 1 * (u > self.threshold)}
        )

    def moments(self):
        """The mean and covariance of the covariates among the others."""
        covariance = np.eye(len(self.names)) + self.on_z**2 * (self.stretch**2 - 1)
        mean = pd.Series(self.on_z * self.shift, self.names)
        return mean, pd.DataFrame(covariance, self.names, self.names)

    def truth(self):
        """The means of both outcomes among the others."""
        mean, sd = self.on_u * self.shift, np.sqrt(1 + self.on_u**2 * (self.stretch**2 - 1))
        return pd.Series({"u": mean, "y": special.ndtr((mean - self.threshold) / sd)})
