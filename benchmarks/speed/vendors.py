"""VendorAverage against R's glm, svyglm and cv.glmnet. Each side fits every model and chooses the penalty."""

from functools import partial

import pandas as pd

import surveyblend as sb

from . import Memory, R, Speed
from .workloads import FACTORS, panel_and_reference

FORMULA = f"yes ~ {FACTORS} + income"
SETUP = f"""
vendors <- split(panel, panel$vendor)
lasso <- function(vendors, reference) {{
  g <- {FORMULA}
  target <- fitted(svyglm(g, svydesign(~1, weights = ~weight, data = reference), family = quasibinomial()))
  columns <- sapply(vendors, function(v) predict(glm(g, binomial, v), reference, type = "response"))
  coef(cv.glmnet(columns, target, intercept = FALSE, standardize = FALSE), s = "lambda.min")
}}
redraw <- function(rows) rows[sample(nrow(rows), replace = TRUE), ]
"""
ONCE = "lasso(vendors, reference)"
PEER = partial(R, "glm, survey and glmnet", packages=("survey", "glmnet"), setup=SETUP, warmup=ONCE)


def samples(vendors=8, rows=1000, reference_rows=3000):
    frames = panel_and_reference(vendors * rows, reference_rows)
    frames["panel"]["vendor"] = pd.Categorical(frames["panel"].index // rows).rename_categories("v{}".format)
    return frames


def fit(panel, reference, then=lambda model: model, method="lasso"):
    vendors = dict(iter(panel.groupby("vendor", observed=True)))
    data = sb.stack(probability=reference, **vendors)
    model = sb.VendorAverage(FORMULA, family="binomial", method=method, design=sb.Design(weights="weight"))
    return lambda: then(model.fit(data))


CASES = [
    Speed("Eight vendor logits, a reference fit and the LASSO", samples, fit, [PEER(ONCE)], target=2),
    Speed(
        "The same with 500 bootstrap refits",
        samples,
        partial(fit, then=lambda model: model.bootstrap(500)),
        [PEER(f"{{{ONCE}; replicate(500, lasso(lapply(vendors, redraw), redraw(reference)))}}")],
        target=20,
    ),
    Speed(
        "All 1,048,575 subsets of 20 vendor logits, 3,000 reference rows",
        partial(samples, 20),
        partial(fit, then=lambda model: model.subsets(), method="simple"),
    ),
    Memory(
        "Eight vendor logits and the LASSO, 1.1 million rows: memory",
        partial(samples, 8, 100_000, 300_000),
        fit,
        limit=1,
    ),
]
