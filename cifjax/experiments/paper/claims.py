"""Each claim of §5.2, set against the runs. Intervals are 95%, over truths, and paired."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax.experiments.paper.calibration import calibration_of
from cifjax.experiments.paper.labels import LABELS
from cifjax.experiments.paper.studies import Tables
from cifjax.learning.masks import PAPER_ALPHA

if TYPE_CHECKING:
    import pandas as pd

# The paper claims these gains up to this sample size, and none above it.
_LAST_GAINING = 500
_CLAIMED_GAINS = {"ml": (0.103, 0.160), "cd": (0.110, 0.210)}
# The paper puts no number on "similar" or "marginal".
_SMALL = 0.03


class Gain(NamedTuple):
    """By what share one mean is below another, with its interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:z.1%} ({self.low:z.1%} to {self.high:z.1%})"


class Claim(NamedTuple):
    """What the paper says, what was measured, and whether that bears it out."""

    claim: str
    measured: str
    held: bool


def gain(runs: "pd.DataFrame", over: str, method: str = "cd-cif", column: str = "kl") -> Gain:
    """Return `method`'s gain on `over`, by the delta method on each truth's means."""
    from scipy import stats

    ours, theirs = (
        np.array(
            [part[column].to_numpy().mean() for _, part in method_runs.groupby("distribution")]
        )
        for method_runs in (runs[runs["method"] == name] for name in (method, over))
    )
    ratio = ours.mean() / theirs.mean()
    margin = stats.t.ppf(0.975, len(ours) - 1) * stats.sem(ours - ratio * theirs) / theirs.mean()
    return Gain(float(1 - ratio), float(1 - ratio - margin), float(1 - ratio + margin))


def claims(tables: Tables) -> list[Claim]:
    """Return the verdict on every claim that these tables bear on."""
    judges = {
        "results": _sample_sizes,
        "controls": _ranking,
        "ratios": _ranges,
        "calibration": _alpha,
        "variables": _variables,
        "trajectory-runs": _regions,
    }
    results = tables["results"]
    return [
        c for name, judge in judges.items() if name in tables for c in judge(tables[name], results)
    ]


def _sample_sizes(results: "pd.DataFrame", _: "pd.DataFrame") -> Iterator[Claim]:
    sizes = sorted(set(results["sample_size"]))
    for over, (least, most) in _CLAIMED_GAINS.items():
        gains = {size: gain(_at(results, size), over) for size in sizes}
        label = LABELS[over]
        for size in (size for size in sizes if size <= _LAST_GAINING):
            claim = f"At N = {size}, CD-CIF gains {least:.1%} to {most:.1%} on {label}"
            yield Claim(
                claim, str(gains[size]), gains[size].high >= least and gains[size].low <= most
            )
        if large := [gains[size] for size in sizes if size > _LAST_GAINING]:
            worst = max(large, key=lambda gain: max(-gain.low, gain.high))
            claim = f"From N = 600, CD-CIF and {label} are similar (within {_SMALL:.0%})"
            yield Claim(claim, f"at most {worst}", max(-worst.low, worst.high) < _SMALL)


def _ranking(controls: "pd.DataFrame", results: "pd.DataFrame") -> Iterator[Claim]:
    size = controls["sample_size"].min()
    found = gain(_at(results, size, controls), "cd-random")
    claim = f"Fisher information guides the choice: CD-CIF beats a random mask at N = {size}"
    yield Claim(claim, str(found), found.low > 0)


def _ranges(ratios: "pd.DataFrame", results: "pd.DataFrame") -> Iterator[Claim]:
    baselines = results[results["method"] != "cd-cif"]
    for size in sorted({100, 1200} & set(ratios["sample_size"])):
        gains = {
            ratio: min(gain(_at(runs, size, baselines), over) for over in _CLAIMED_GAINS)
            for ratio, runs in ratios.groupby("ratio")
        }
        better = [r for r in gains if gains[r].low > 0]
        best = max(gains.values())
        span = f", from {better[0]} to {better[-1]}" if better else ""
        measured = f"better at {len(better)} of {len(gains)} values{span}; at best by {best}"
        wide = 2 * len(better) >= len(gains)
        if size == 100:
            yield Claim("At N = 100, CD-CIF wins for a wide range of r (half)", measured, wide)
        else:
            claim = f"At N = 1200, it wins marginally (under {_SMALL:.0%}), for a narrow range of r"
            yield Claim(claim, measured, bool(better) and not wide and best.high < _SMALL)


def _alpha(runs: "pd.DataFrame", _: "pd.DataFrame") -> Iterator[Claim]:
    for size in sorted(set(runs["sample_size"])):
        alpha, ratio, (low, high), _runs = calibration_of(_at(runs, size))
        measured = f"α = {alpha:.0f} ({low:.0f} to {high:.0f}), at r = {ratio:g}"
        # The grid of r is a tenth apart.
        held = low - size / 20 <= PAPER_ALPHA <= high + size / 20
        yield Claim(f"The best r at N = {size} gives α = {PAPER_ALPHA}", measured, bool(held))


def _variables(runs: "pd.DataFrame", _: "pd.DataFrame") -> Iterator[Claim]:
    size = runs["sample_size"].min()
    for n, sized in _at(runs, size).groupby("variables"):
        found = gain(sized, "ml")
        yield Claim(f"At n = {n} too, CD-CIF beats ML at N = {size}", str(found), found.low > 0)


def _regions(runs: "pd.DataFrame", _: "pd.DataFrame") -> Iterator[Claim]:
    wordings = {"spread": "are confined more tightly", "distance": "lie nearer the truth"}
    for column, wording in wordings.items():
        for over in _CLAIMED_GAINS:
            means = runs.groupby("method")[column].mean()
            # ML's spread can be zero, so the share is taken of CD-CIF's.
            found = gain(runs, "cd-cif", over, column)
            measured = f"{means['cd-cif']:.3g} against {means[over]:.3g} in θ"
            ratio, most, least = (f"{1 - share:.2f}" for share in found)
            measured += f"; theirs over CD-CIF's is {ratio} ({least} to {most})"
            claim = f"CD-CIF's last steps {wording} than {LABELS[over]}'s"
            yield Claim(claim, measured, found.high < 0)


def _at(runs: "pd.DataFrame", size: int, *more: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    return pd.concat([table[table["sample_size"] == size] for table in (runs, *more)])
