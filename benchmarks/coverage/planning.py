"""The planner's predicted MSE against `simulate`, and what its plans from small pilots deliver."""

import numpy as np
import pandas as pd

import surveyblend as sb

PRICES = {"budget": 20_000, "probability_cost": 100, "panel_cost": 5}
REPLICATIONS = 2000
PILOTS = 100


def share(rng, n, bias):
    """A share of 0.4, which the panel overstates."""
    return pd.DataFrame({"y": 1.0 * (rng.random(n) < 0.4 + (bias or 0))})


def adjusted(rng, n, bias):
    """A mean of 0. Adjustment mends the panel's lean in a covariate, and leaves `bias`."""
    x = rng.normal(0 if bias is None else 0.5, 1, n)
    return pd.DataFrame({"x": x, "y": x + (bias or 0) + rng.normal(size=n)})


def slopes(rng, n, bias):
    """A regression in which the panel overstates one slope."""
    x1, x2 = rng.normal(size=(2, n))
    return pd.DataFrame(
        {"x1": x1, "x2": x2, "y": 1 + 0.5 * x1 + (0.3 + (bias or 0)) * x2 + rng.normal(size=n)}
    )


def samples(draw, rng, n, m, bias):
    return sb.stack(probability=draw(rng, n, None), panel=draw(rng, m, bias))


def check(name, draw, model, truth, plan, bias, split=None):
    """The predicted and simulated MSE at the plan's split, or at another."""
    n, m = split or (plan.n_probability, plan.n_panel)
    table = sb.studies.simulate(
        {name: model},
        lambda rng: samples(draw, rng, n, m, bias),
        truth,
        replications=REPLICATIONS,
        random_state=n + m,
        progress=False,
    )
    alone, predicted = plan.summary()["probability_only_mse"].to_numpy(), plan.predict(n, m).to_numpy()
    columns = {
        "predicted": predicted / alone,
        "simulated": table["mse"] / alone,
        "mcse": table["mse_mcse"] / alone,
    }
    return pd.DataFrame({"bias": bias, "n": n, "m": m, **columns, "failed": table["failed"]})


def predictions():
    rng, mean = np.random.default_rng(0), sb.BlendedMean("y ~ 1")
    for bias in (0, 0.03, 0.06):
        plan = sb.studies.plan(sd=0.24**0.5, bias=bias, **PRICES)
        yield check("share, guessed", share, mean, {"y": 0.4}, plan, bias)
    plan = sb.studies.plan(sd=0.24**0.5, bias=0.03, **PRICES)
    yield check("share, too little survey", share, mean, {"y": 0.4}, plan, 0.03, (60, 2800))
    yield check("share, at the floor", share, mean, {"y": 0.4}, plan, 0.03, (plan.n_probability, 20_000))

    # Large pilots and the true bias, so that the predictions are tested and not the pilots.
    model = sb.BlendedMean("y ~ x").fit(samples(adjusted, rng, 50_000, 50_000, 0.05))
    yield check("adjusted mean", adjusted, model, {"y": 0}, sb.studies.plan(model, bias=0.05, **PRICES), 0.05)
    model = sb.BlendedRegression("y ~ x1 + x2").fit(samples(slopes, rng, 50_000, 50_000, 0.1))
    plan = sb.studies.plan(model, bias={"Intercept": 0, "x1": 0, "x2": 0.1}, **PRICES)
    yield check("regression", slopes, model, {"Intercept": 1, "x1": 0.5, "x2": 0.3}, plan, 0.1)


def small_pilots():
    """Plans from pilots of 200 and 1,000 interviews, scored under the true bias."""
    rng = np.random.default_rng(1)
    for bias in (0, 0.03, 0.06, 0.12):
        informed, rows = sb.studies.plan(sd=0.24**0.5, bias=bias, **PRICES), []
        for _ in range(PILOTS):
            plan = sb.studies.plan(
                sb.BlendedMean("y ~ 1").fit(samples(share, rng, 200, 1000, bias)), **PRICES
            )
            delivered = informed.predict(plan.n_probability, plan.n_panel) / informed.predict(200, 0)
            rows.append({"promised": plan.relative_mse, "delivered": delivered.item()})
        table = pd.DataFrame(rows)
        yield {
            "bias": bias,
            **table.mean(),
            "worst": table["delivered"].max(),
            "best possible": informed.relative_mse,
        }


if __name__ == "__main__":
    print("MSE relative to spending the whole budget on probability interviews")
    print(pd.concat(predictions()).round(3).to_string())
    print(pd.DataFrame(small_pilots()).round(3).to_string(index=False))
