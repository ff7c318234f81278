import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import surveyblend as sb


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=260), "psu": np.arange(260) // 5 % 6, "stratum": np.arange(260) // 30}
    )
    frame["y"] = frame.x + rng.normal(size=260)
    return sb.stack(probability=frame[:60], panel=frame[60:][["x", "y"]]).sample(frac=1, random_state=0)


def test_each_probability_row_is_held_out_once_and_no_panel_row(data):
    folds = list(sb.ProbabilityKFold(4).split(data))
    assert sorted(np.concatenate([test for _, test in folds])) == list(
        np.flatnonzero(data.source == "probability")
    )
    for (train, test), (_, again) in zip(folds, sb.ProbabilityKFold(4).split(data), strict=True):
        assert sorted([*train, *test]) == list(range(260))
        assert len(test) == 15
        assert list(test) == list(again)


def test_psus_stay_whole_and_strata_are_spread(data):
    design = sb.Design(strata="stratum", psu="psu")
    cv = sb.ProbabilityKFold(3, design=design)
    for _, test in cv.split(data):
        assert data.iloc[test].value_counts(["stratum", "psu"]).tolist() == [5] * 4
        assert data.iloc[test].stratum.value_counts().tolist() == [10, 10]
    assert cross_val_score(sb.BlendedRegression("y ~ x", design=design), data, cv=cv).mean() > 0.2


def test_refusals(data):
    with pytest.raises(ValueError, match="n_splits"):
        sb.ProbabilityKFold(1)
    with pytest.raises(sb.DataError, match="60 rows, too few"):
        next(sb.ProbabilityKFold(61).split(data))
    with pytest.raises(ValueError, match="groups would be ignored"):
        next(sb.ProbabilityKFold().split(data, groups=data.psu))
