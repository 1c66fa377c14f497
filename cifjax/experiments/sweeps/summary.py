"""Means over a sweep's runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cifjax.experiments.sweeps import recovery
from cifjax.experiments.sweeps.grid import AXES

if TYPE_CHECKING:
    import pandas as pd

_OUTCOMES = ("run", "repeat", "kl", "log_likelihood", "pairs_kept", "status", *recovery.COLUMNS)


def summarize(
    results: "pd.DataFrame",
    by: Sequence[str] | None = None,
    *,
    value: str | None = None,
    versus: str | None = None,
) -> "pd.DataFrame":
    """Return each method's mean `value` for each value of `by`, with its standard error.

    By default that is the KL, or for a user's data the held-out log-likelihood, by the sample size
    and every other axis that varies. Samples from one truth are not independent, so the error
    comes from the truths' means. A cell in which some runs `failed` has no mean. The
    recovery columns, if there are any, get their means too.

    With `versus`, a method's name, `difference` is each mean less that method's at the same
    settings. Methods see the same samples, so `difference_stderr` comes from each truth's own
    difference, and is often far below either error.
    """
    value = value or usual_value(results)
    cell = [*(varying_axes(results) if by is None else by), "method"]
    if absent := [name for name in (*cell, value) if name not in results]:
        raise ValueError(f"the results have no column {absent[0]!r}.")
    shares = [name for name in recovery.COLUMNS if name in results and name != value]
    means = {name: (name, "mean") for name in ["pairs_kept", *shares]}
    failed = {"failed": ("failed", "sum")}
    runs = results.assign(failed=results[value].isna())
    by_truth = runs.groupby([*cell, "distribution"], sort=False, dropna=False)
    truths = by_truth.agg(mean=(value, "mean"), **means, **failed).reset_index()
    truths.loc[truths["failed"] > 0, "mean"] = np.nan
    cells = truths.groupby(cell, sort=False, dropna=False)
    summary = cells.agg(mean=("mean", "mean"), stderr=("mean", "sem"), **means, **failed)
    summary.loc[summary["failed"] > 0, ["mean", "stderr", *shares]] = np.nan
    if versus is not None:
        gaps = truths.assign(gap=_differences(truths, cell, versus))
        paired = gaps.groupby(cell, sort=False, dropna=False)["gap"]
        whole = (paired.count() == paired.size()).to_numpy()
        summary["difference"] = np.where(whole, paired.mean(), np.nan)
        summary["difference_stderr"] = np.where(whole, paired.sem(), np.nan)
    return summary.rename(columns={"mean": value}).reset_index()


def _differences(truths: "pd.DataFrame", cell: list[str], versus: str) -> np.ndarray:
    """Return each truth's mean less that of the method `versus`, along the axes that that uses."""
    baseline = truths[truths["method"] == versus]
    if baseline.empty:
        methods = ", ".join(truths["method"].unique())
        raise ValueError(f"there is no method {versus!r} in the results, which have {methods}.")
    keys = [name for name in cell if baseline[name].nunique(dropna=False) > 1]
    keys.append("distribution")
    matched = truths[keys].merge(baseline[[*keys, "mean"]], "left", on=keys)
    return truths["mean"].to_numpy() - matched["mean"].to_numpy()


def usual_value(results: "pd.DataFrame") -> str:
    """Return the column by which runs are compared, or raise `ValueError` if these are no runs."""
    if "distribution" not in getattr(results, "columns", ()):
        raise ValueError(
            "pass the table of runs that sweep returns, or results.csv as a DataFrame."
        )
    return "log_likelihood" if "family" in results and (results["family"] == "data").any() else "kl"


def varying_axes(results: "pd.DataFrame") -> list[str]:
    """Return the sample size, and the other axes but the method that have several values."""
    columns = list(map(str, results))
    # A sweep puts any further axes between the last of the usual ones and the distribution.
    ends = [columns.index(name) for name in (AXES[-1], "distribution") if name in columns]
    further = columns[ends[0] + 1 : ends[1]] if len(ends) == 2 else []
    usual = (name for name in (*AXES, "hidden", "order") if name in columns)
    axes = dict.fromkeys([*usual, *(name for name in further if name not in _OUTCOMES)])
    others = (name for name in axes if name not in ("method", "sample_size"))
    return [*(name for name in others if results[name].nunique() > 1), "sample_size"]
