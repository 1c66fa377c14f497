"""Means over a sweep's runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cifjax.experiments.sweeps.grid import AXES

if TYPE_CHECKING:
    import pandas as pd


def summarize(
    results: "pd.DataFrame", by: Sequence[str] | None = None, *, value: str | None = None
) -> "pd.DataFrame":
    """Return each method's mean `value` for each value of `by`, with its standard error.

    By default that is the KL, or for a user's data the held-out log-likelihood, by the sample size
    and every other axis that varies. Samples from one truth are not independent, so the error
    comes from the truths' means. A cell in which some runs `failed` has no mean.
    """
    value = value or usual_value(results)
    cell = [*(varying_axes(results) if by is None else by), "method"]
    results = results.assign(failed=results[value].isna())
    truths = results.groupby([*cell, "distribution"], sort=False, dropna=False).agg(
        mean=(value, "mean"), pairs_kept=("pairs_kept", "mean"), failed=("failed", "sum")
    )
    summary = (
        truths.reset_index()
        .groupby(cell, sort=False, dropna=False)
        .agg(
            mean=("mean", "mean"),
            stderr=("mean", "sem"),
            pairs_kept=("pairs_kept", "mean"),
            failed=("failed", "sum"),
        )
    )
    summary.loc[summary["failed"] > 0, ["mean", "stderr"]] = np.nan
    return summary.rename(columns={"mean": value}).reset_index()


def usual_value(results: "pd.DataFrame") -> str:
    """Return the column by which runs are compared."""
    return "log_likelihood" if "family" in results and (results["family"] == "data").any() else "kl"


def varying_axes(results: "pd.DataFrame") -> list[str]:
    """Return the sample size, and the other axes but the method that have several values."""
    axes = (name for name in (*AXES, "hidden") if name in results)
    others = (name for name in axes if name not in ("method", "sample_size"))
    return [*(name for name in others if results[name].nunique() > 1), "sample_size"]
