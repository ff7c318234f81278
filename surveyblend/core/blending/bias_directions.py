"""A coding of the model's terms that the data fix, so that the order of levels cannot matter."""

from dataclasses import replace

import numpy as np

from surveyblend.core import linalg
from surveyblend.core.glm import check_rank
from surveyblend.core.matrix import Matrix
from surveyblend.core.types import FloatArray

ENOUGH_ROWS = 5000


def bias_directions(X: Matrix, survey: Matrix, y: FloatArray) -> FloatArray:
    """A (p, p) matrix D for which each column of XD is a numeric term or belongs to one level.

    Whatever contrasts the user chose, the levels left out are those commonest in `survey`, which is
    some rows of X with the outcome `y`.
    A term whose single levels the model cannot express keeps its columns.
    """
    p = X.shape[1]
    factors = [part for part in X.parts if part.codes is not None]
    if not factors:
        return np.eye(p)
    cells = tuple(part._replace(table=np.eye(len(part.table))) for part in factors)
    width = p + sum(len(part.table) for part in cells)
    both = replace(X, parts=X.parts + cells, names=("",) * width)
    gram = both.take(np.arange(0, len(X), max(len(X) // ENOUGH_ROWS, 1))).gram()
    if len(X) >= 2 * ENOUGH_ROWS and (linalg.redundant(gram[:p, :p]).any() or not gram.diagonal().all()):
        gram = both.gram()
    check_rank(X, gram[:p, :p])
    solved = linalg.inverse(gram[:p, :p]) @ gram[:p, p:]
    squares = gram.diagonal()[p:]
    expressible = squares - (solved * gram[:p, p:]).sum(axis=0) < 1e-6 * squares
    # Clear rounding error, so that a level which a sample lacks gives a column of exact zeros.
    solved[solved**2 * gram.diagonal()[:p, None] < 1e-12 * squares] = 0
    solved = np.where(np.abs(solved - solved.round()) < 1e-6 * np.abs(solved), solved.round(), solved)

    directions, start, first_cell = np.eye(p), 0, 0
    for part in X.parts:
        count, stop = len(part.table), start + part.table.shape[1]
        if part.codes is not None:
            codes = part.codes[np.asarray(survey.rows)]
            totals = np.bincount(codes, y, count)
            order = first_cell + np.lexsort((totals, np.bincount(codes, minlength=count)))
            options = solved[:, order[expressible[order]]]
            options = options[:, ~options[stop:].any(axis=0)]
            own = options[start:stop]
            chosen = options[:, ~linalg.redundant(own.T @ own)]
            if chosen.shape[1] == stop - start:
                directions[:, start:stop] = chosen
            first_cell += count
        start = stop
    return directions
