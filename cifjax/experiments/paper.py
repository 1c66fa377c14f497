"""The density-estimation experiment of Zhao et al. 2014, §5.2."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from cifjax._kernel import seed_key, whole_number
from cifjax.exact.memory import require_memory
from cifjax.experiments.runs import Setting, run_all
from cifjax.learning import CDCIF, ContrastiveDivergence, MaximumLikelihood
from cifjax.learning.masks import PAPER_ALPHA

if TYPE_CHECKING:
    import pandas as pd

VARIABLES = 10
SAMPLE_SIZES = tuple(range(100, 1201, 100))
# The paper gives no step size or length.
LEARNING_RATE = 0.3
STEPS = 1000


def reproduce(
    sample_sizes: Sequence[int] = SAMPLE_SIZES,
    *,
    distributions: int = 20,
    repeats: int = 5,
    steps: int = STEPS,
    seed: int = 0,
    progress: bool = False,
) -> "pd.DataFrame":
    """Return a row for each run of ML, CD-1 and CD-CIF on truths uniform on the simplex.

    Each of `distributions` truths gives `repeats` samples of each size, and all methods train on
    the same samples, with full batches. `kl` is KL(truth ‖ model), in nats.
    """
    import pandas as pd
    from tqdm import tqdm

    sizes = sorted({whole_number("a sample size", size, least=1) for size in sample_sizes})
    if not sizes:
        raise ValueError("give at least one sample size.")
    repeats = whole_number("repeats", repeats, least=1)
    runs = whole_number("distributions", distributions, least=1) * repeats
    require_memory(
        40 * runs * sizes[-1] * VARIABLES,
        f"training on {runs:,} samples of {sizes[-1]:,} rows",
        "Use smaller samples.",
    )
    run = np.arange(runs)
    distribution, repeat = np.divmod(run, repeats)
    rules = {
        "ml": MaximumLikelihood(),
        "cd": ContrastiveDivergence(sweeps=1),
        "cd-cif": CDCIF(alpha=PAPER_ALPHA),
    }
    cells = [(size, method) for size in sizes for method in rules]
    frames = []
    with jax.enable_x64(True):
        key = seed_key(seed)
        for size, method in tqdm(cells, f"{runs} runs a batch", unit="batch", disable=not progress):
            setting = Setting(VARIABLES, size, steps, LEARNING_RATE)
            outcome = jax.device_get(run_all(key, distribution, repeat, rules[method], setting))
            place = {"run": run, "distribution": distribution, "repeat": repeat}
            frames.append(
                pd.DataFrame({"method": method, "sample_size": size} | place | outcome._asdict())
            )
    return pd.concat(frames, ignore_index=True)


def summarize(results: "pd.DataFrame") -> "pd.DataFrame":
    """Return each method's mean KL at each sample size, with its standard error.

    Samples from one truth are not independent, so the error comes from the truths' means.
    """
    cell = ["sample_size", "method"]
    truths = results.groupby([*cell, "distribution"], sort=False).mean()
    summary = truths.groupby(cell, sort=False).agg(
        kl=("kl", "mean"),
        stderr=("kl", "sem"),
        uniform_kl=("uniform_kl", "mean"),
        pairs_kept=("pairs_kept", "mean"),
    )
    return summary.reset_index()
