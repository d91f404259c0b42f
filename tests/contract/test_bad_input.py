"""Bad input raises `OrthostatError`, with a message that points at it."""

import numpy as np
import pandas as pd
import pytest

from orthostat import OrthostatError

BAD_DATA = {
    "no_rows": (lambda data: data[:0], "(?i)no row"),
    "not_a_frame": (lambda data: data.to_numpy(), "DataFrame"),
    "absent_column": (lambda data: data.drop(columns="w"), "'w'"),
    "repeated_column": (lambda data: pd.concat([data, data.w], axis=1), "'w'"),
    "no_outcomes": (lambda data: data.assign(y=np.nan), r"\by\b|outcome"),
    "text_outcome": (lambda data: data.assign(y=data.g), r"\by\b"),
    "infinite_outcome": (lambda data: data.assign(y=data.y.mask(data.school == 50, np.inf)), "infinite"),
    "infinite_covariate": (lambda data: data.assign(w=data.w.mask(data.school == 50, np.inf)), "infinite"),
    "negative_weights": (lambda data: data.assign(weight=data.weight - 1.5), "negative"),
    "no_weight": (lambda data: data.assign(weight=0), "no rows"),
    "one_cluster": (lambda data: data.assign(school=1), "cluster"),
}
BAD_KEYWORDS = {
    "formula": ("y ~ ~ t", "formula"),
    "target": ("lassso", "lasso"),
    "learner": ("lassso", "lasso"),
    "cluster": ("scool", "school"),
    "weights": ("wieght", "weight"),
    "folds": (1, "2 or more"),
    "repeats": (0, "1 or more"),
    "scheme": ("dml3", "dml2"),
    "missing": ("ignore", "drop"),
    "seed": (0.5, "whole number"),
    "n_jobs": ("all", "n_jobs"),
}


@pytest.mark.parametrize("fault", BAD_DATA)
def test_bad_data_are_refused(case, fault):
    spoil, message = BAD_DATA[fault]
    with pytest.raises(OrthostatError, match=message):
        case.fit(spoil(case.data))


@pytest.mark.parametrize("keyword", BAD_KEYWORDS)
def test_bad_keywords_are_refused(case, keyword):
    value, message = BAD_KEYWORDS[keyword]
    with pytest.raises(OrthostatError, match=message):
        case.fit(case.data, **{keyword: value})
