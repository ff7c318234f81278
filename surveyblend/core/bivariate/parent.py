"""The bivariate normal parent."""

import numpy as np

from surveyblend.core.types import FloatArray


def sample_moments(data: FloatArray) -> FloatArray:
    """Means, standard deviations (divisor n) and correlation, in the order of the parent's parameters."""
    return np.concatenate([data.mean(axis=0), data.std(axis=0), np.diag(np.corrcoef(data.T), 1)])


def _log_normal(params: FloatArray, xx: FloatArray, xy: FloatArray, yy: FloatArray) -> FloatArray:
    _, _, sigma_x, sigma_y, rho = params.T[:5]
    rest = 1 - rho**2
    log_volume = np.log(2 * np.pi * sigma_x * sigma_y * np.sqrt(rest))
    return np.asarray((2 * rho * xy - xx - yy) / (2 * rest) - log_volume)


def log_density(params: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    """The log density at points given as columns, of shape (point, parameter set)."""
    zx, zy = (x - params[:, 0]) / params[:, 2], (y - params[:, 1]) / params[:, 3]
    return _log_normal(params, zx * zx, zx * zy, zy * zy)


def mean_log_density(params: FloatArray, moments: FloatArray) -> FloatArray:
    """The mean log density of a sample, from its moments alone."""
    dx, dy = ((moments[:2] - params[:, :2]) / params[:, 2:4]).T
    sx, sy = (moments[2:4] / params[:, 2:4]).T
    return _log_normal(params, dx**2 + sx**2, dx * dy + moments[4] * sx * sy, dy**2 + sy**2)


def correlate(rho: FloatArray, first: FloatArray, second: FloatArray) -> FloatArray:
    """Mix two independent standard normals into one that has correlation ``rho`` with the first."""
    return np.asarray(rho * first + np.sqrt(1 - rho**2) * second)


def central(x: FloatArray, y: FloatArray, xx: FloatArray, yy: FloatArray, xy: FloatArray) -> FloatArray:
    """Means, standard deviations and correlation as columns, from moments about zero."""
    sd_x, sd_y = np.sqrt(xx - x**2), np.sqrt(yy - y**2)
    return np.column_stack([x, y, sd_x, sd_y, (xy - x * y) / (sd_x * sd_y)])
