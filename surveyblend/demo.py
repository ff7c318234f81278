"""A first fit: ``python -m surveyblend.demo [PLOT.png]`` prints a table and saves a plot."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import surveyblend as sb

FORMULA = "bmi ~ age + female"


def main() -> None:
    parser = argparse.ArgumentParser(description="Blend a small survey with a biased panel.")
    parser.add_argument(
        "plot", nargs="?", type=Path, default=Path("surveyblend_demo.png"), help="the plot's file"
    )
    path = parser.parse_args().plot

    survey, panel = sb.datasets.simulate_nhanes_samples(random_state=0)
    data = sb.stack(probability=survey, panel=panel)
    model = sb.BlendedRegression(FORMULA, design=sb.Design(weights="weight"), random_state=0).fit(data)
    truth = sb.SurveyRegression(FORMULA).fit(sb.datasets.load_nhanes(complete=True)).coef_

    print(f"{FORMULA}: a survey of {len(survey)} and a panel of {len(panel):,}.")
    print("The people are real (NHANES 2017-18). Their selection into the two samples is simulated.\n")
    with pd.option_context("display.float_format", "{:.4g}".format):
        print(model.summary().assign(population=truth).to_string(), end="\n\n")
        print(f"What the panel was worth:\n{model.borrowing_.to_string()}\n")
    figure = Figure(figsize=(7, 4), layout="constrained")
    sb.plots.coefficients(model, ax=figure.add_subplot())
    figure.savefig(path, dpi=150)
    print(f"Saved the plot as {path}")


if __name__ == "__main__":
    main()
