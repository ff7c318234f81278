import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surveyblend as sb
from tests.oracles.matching import normal_files


def test_agreement_equals_scipy():
    data = normal_files(np.random.default_rng(0))[0]
    table, a, b = sb.compare_files(data), data[:60], data[60:]
    assert table.index.tolist() == ["x", "g"]
    assert_allclose(table.loc["x", "ks"], stats.ks_2samp(a["x"], b["x"]).statistic)
    assert_allclose(
        table.loc["g", "p_value"], stats.chi2_contingency(pd.crosstab(data["g"], data["source"])).pvalue
    )


def test_weighted_distances_by_hand():
    a, b = pd.DataFrame({"g": ["p", "q"], "w": [9, 1]}), pd.DataFrame({"g": ["p", "q"], "w": [10, 90]})
    row = sb.compare_files(sb.stack(a=a, b=b), design=sb.Design(weights="w")).loc["g"]
    assert_allclose([row["total_variation"], row["hellinger"]], [0.8, np.sqrt(1 - 2 * 0.3)])


def test_errors_by_hand():
    truth = pd.DataFrame({"y": [1.0, 2, 3], "g": ["p", "q", "p"]})
    data = pd.DataFrame({"y": [1, None, None], "g": [None, None, "p"]})
    fused = pd.DataFrame({"y": [1, 3, 0], "g": ["p", "p", "p"]})
    assert_allclose(sb.imputation_error(data, fused, truth), [[2, 5, 2], [0.5, 0.5, 2]])
    tenfold = [frame[["y"]] * 10 for frame in (data, fused, truth)]
    assert_allclose(sb.imputation_error(*tenfold, standardize=True), [[2, 5, 2]])
    with pytest.raises(sb.DataError, match="same rows"):
        sb.imputation_error(data, fused, truth[:2])


def test_files_with_nothing_in_common_are_refused():
    with pytest.raises(sb.DataError, match="no common variable"):
        sb.compare_files(sb.stack(a=pd.DataFrame({"y": [1]}), b=pd.DataFrame({"z": [1]})))


def test_a_heap_at_the_maximum_does_not_hide_a_difference():
    months = np.r_[np.arange(150) % 12, np.full(850, 12)]
    data = sb.stack(a=pd.DataFrame({"months": months}), b=pd.DataFrame({"months": np.full(1000, 12)}))
    assert sb.compare_files(data)["total_variation"].item() == pytest.approx(0.15)
