"""Symmetric systems, solved so that the units of the columns do not matter."""

import numpy as np

from surveyblend.core.types import BoolArray, FloatArray

COLLINEAR = 1e-12  # the least share of a column's sum of squares that the earlier columns may leave


def _balance(gram: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The matrix scaled to a unit diagonal, and the scales."""
    diagonal = np.diagonal(gram, axis1=-2, axis2=-1)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    return gram / (scale[..., :, None] * scale[..., None, :]), scale


def solve(gram: FloatArray, right: FloatArray) -> FloatArray:
    """Solve ``gram @ x = right`` over leading axes. A trace of ridge keeps a singular system finite."""
    balanced, scale = _balance(gram)
    balanced += 1e-15 * np.eye(gram.shape[-1])
    return np.asarray(np.linalg.solve(balanced, (right / scale)[..., None])[..., 0] / scale)


def inverse(gram: FloatArray) -> FloatArray:
    """The inverse of a positive definite matrix, over leading axes."""
    balanced, scale = _balance(gram)
    return np.asarray(np.linalg.inv(balanced) / (scale[..., :, None] * scale[..., None, :]))


def root(covariance: FloatArray) -> FloatArray:
    """A matrix ``R`` with ``R @ R.T`` equal to the covariance, which may be singular."""
    balanced, scale = _balance(covariance)
    values, vectors = np.linalg.eigh(balanced)
    symmetric = (vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]) @ np.swapaxes(vectors, -1, -2)
    return np.asarray(scale[..., :, None] * symmetric)


def redundant(gram: FloatArray, tolerance: float = COLLINEAR) -> BoolArray:
    """Which columns are zero or a combination of earlier ones, over leading axes."""
    balanced, _ = _balance(gram)
    width = gram.shape[-1]
    factor, flagged = np.zeros_like(balanced), np.zeros(gram.shape[:-1], dtype=bool)
    for j in range(width):
        rest = balanced[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None])[..., 0]
        flagged[..., j] = rest[..., 0] < tolerance
        factor[..., j:, j] = rest / np.sqrt(np.where(flagged[..., j], np.inf, rest[..., 0]))[..., None]
    return flagged


def partners(gram: FloatArray, column: int) -> list[int]:
    """The earlier columns that make up the first redundant column."""
    balanced, _ = _balance(gram)
    loadings = solve(balanced[:column, :column], balanced[:column, column])
    return [int(j) for j in np.flatnonzero(np.abs(loadings) > 1e-6)]
