"""Finding CD-CIF's α for a family, as Zhao et al. 2014 describe in §5.2."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax.experiments.sweeps.runs import sweep
from cifjax.experiments.sweeps.summary import usual_value

if TYPE_CHECKING:
    import pandas as pd

# Enough for the ends of a 95% interval.
_RESAMPLES = 1000
# A tenth apart, and the r that the paper's α gives at its largest sample.
RATIOS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0)
# No experiment numbers its own truths this high.
SEPARATE_TRUTHS = {"first_distribution": 2**30}


class Calibration(NamedTuple):
    """The best `ratio`, its `alpha`, a 95% bootstrap `interval` for that, and all the `runs`."""

    alpha: float
    ratio: float
    interval: tuple[float, float]
    runs: "pd.DataFrame"


def calibrate_alpha(
    sample_size: int = 100, *, ratio: Sequence[float] = RATIOS, **spec: object
) -> Calibration:
    """Return α = (1 − r)·N at the r with the least mean KL, on truths that no other study uses.

    The other keywords, such as `family` and `variables`, are a sweep's keys, with one value each.
    """
    if several := [
        key for key, value in spec.items() if key != "data" and np.ndim(np.asarray(value))
    ]:
        raise ValueError(f"a calibration takes one value of {several[0]}.")
    settings = {"methods": "cd-cif", "sample_sizes": sample_size, "ratio": ratio}
    return calibration_of(sweep({**spec, **settings, **SEPARATE_TRUTHS}, progress=False))


def calibration_of(runs: "pd.DataFrame") -> Calibration:
    """Return the calibration from the runs at one sample size. A failed run rules its r out."""
    loss = runs["kl"] if usual_value(runs) == "kl" else -runs["log_likelihood"]
    means = runs.assign(loss=loss.fillna(np.inf)).pivot_table("loss", "distribution", "ratio")
    ratios = means.columns.to_numpy(float)
    scores = means.to_numpy()
    alphas = (1 - ratios) * runs["sample_size"].iloc[0]
    best = scores.mean(axis=0).argmin()
    resamples = np.random.default_rng(0).choice(scores, (_RESAMPLES, len(scores)))
    winners = alphas[resamples.mean(axis=1).argmin(axis=1)]
    low, high = np.quantile(winners, [0.025, 0.975], method="nearest").tolist()
    return Calibration(float(alphas[best]), float(ratios[best]), (low, high), runs)
