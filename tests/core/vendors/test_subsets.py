import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from surveyblend.core.families import GAUSSIAN, LOGIT, POISSON
from surveyblend.core.vendors.subsets import Scorer, sample_subsets


@pytest.mark.parametrize("family", [GAUSSIAN, LOGIT, POISSON])
@pytest.mark.parametrize(("k", "rows"), [(1, 5), (2, 40), (7, 3), (7, 1500)])
def test_errors_match_a_loop_over_the_subsets(family, k, rows):
    rng = np.random.default_rng(k)
    reference, shares = rng.normal(size=rows), rng.dirichlet(np.ones(rows))
    vendors = reference + rng.normal(0, 0.5, (k, rows))
    members = (np.arange(1, 2**k)[:, None] >> np.arange(k)) % 2 == 1
    expected = [
        shares @ (family.mean(vendors[m].mean(axis=0)) - family.mean(reference)) ** 2 for m in members
    ]
    scorer = Scorer(vendors, reference, shares, family)
    assert_allclose(scorer.of_all(), expected, rtol=1e-9)
    assert_allclose(scorer.of(members), expected, rtol=1e-9)


@pytest.mark.parametrize(("k", "count"), [(6, 40), (12, 900), (70, 3000)])
def test_a_sample_is_distinct_and_has_every_size(k, count):
    members = sample_subsets(np.random.default_rng(0), k, count)
    assert len(np.unique(members, axis=0)) == len(members) == count
    sizes = np.bincount(members.sum(axis=1))
    assert sizes[:2].tolist() == [0, k]
    assert all(0 < sizes[size] <= math.comb(k, size) for size in range(1, k + 1))


def test_a_sample_favours_no_vendor():
    members = sample_subsets(np.random.default_rng(1), 24, 20_000)
    assert_allclose(members.mean(axis=0), members.mean(), atol=0.012)
