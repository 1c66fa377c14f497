"""Grids of runs, each batch of them as `jit(vmap(...))`, and their means."""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import seed_key, whole_number
from cifjax.exact.memory import require_memory
from cifjax.experiments.families import FAMILIES, Sample, draw_samples
from cifjax.experiments.methods import METHODS, Plan, Task
from cifjax.geometry import kl
from cifjax.lattice import Terms
from cifjax.learning.masks import PAPER_ALPHA
from cifjax.models import Distribution, LogLinear

if TYPE_CHECKING:
    import pandas as pd

# Each optimiser's step size and length. The paper gives neither.
SCHEDULES = {"sgd": (0.3, 1000), "adam": (0.03, 1000), "natural": (0.1, 200)}


def run_grid(
    methods: Sequence[str],
    sample_sizes: Sequence[int],
    *,
    family: str = "simplex",
    variables: int = 10,
    ratios: Sequence[float] | None = None,
    distributions: int | range = 20,
    repeats: int = 5,
    optimizer: str = "sgd",
    learning_rate: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    progress: str | None = None,
) -> "pd.DataFrame":
    """Return a row for each run, whose `kl` is KL(truth ‖ model) in nats, or NaN if it failed.

    Each of `distributions` truths gives `repeats` samples of each size, and all methods learn from
    the same samples. `ratios` are CIF's values of r, a `vmap` axis; without them r = 1 − 35/N.
    `progress` is the title of a progress bar.
    """
    import pandas as pd
    from tqdm import tqdm

    _require_known("family", [family], FAMILIES)
    _require_known("method", methods, METHODS)
    _require_known("optimizer", [optimizer], SCHEDULES)
    sizes = sorted({whole_number("a sample size", size, least=1) for size in sample_sizes})
    if not isinstance(distributions, range):
        distributions = range(whole_number("distributions", distributions, least=1))
    runs = len(distributions) * whole_number("repeats", repeats, least=1)
    if not (sizes and methods and runs) or (ratios is not None and not len(ratios)):
        raise ValueError("give at least one method, sample size, distribution and ratio.")
    if ratios is not None and not all(0 <= ratio <= 1 for ratio in ratios):
        raise ValueError("each ratio must be between 0 and 1.")
    rate, length = SCHEDULES[optimizer]
    rate = rate if learning_rate is None else float(learning_rate)
    length = whole_number("steps", length if steps is None else steps, least=1)
    plan = Plan(Terms.up_to(variables), optimizer, length)
    require_memory(
        80 * runs * (sizes[-1] + 2**variables) * variables,
        f"training on {runs:,} samples of {sizes[-1]:,} rows of {variables} variables",
        "Use smaller samples or fewer variables.",
    )

    def run_cell(cell: tuple[str, int]) -> "pd.DataFrame":
        name, size = cell
        own = [max(0, 1 - PAPER_ALPHA / size)] if ratios is None else ratios
        places = itertools.product(distributions, range(repeats), map(float, own))
        table = pd.DataFrame(places, columns=["distribution", "repeat", "ratio"])
        batches = []
        with jax.enable_x64(True):
            for start in range(0, len(table), runs):
                *place, ratio = (table[key].to_numpy()[start : start + runs] for key in table)
                sample, rows = draw_samples(seed_key(seed), family, variables, size, *place)
                task = make_tasks(name, plan, sample, rows, ratio, rate)
                theta = estimate_all(METHODS[name].estimate, plan, task)
                batches.append(jax.device_get(_scores(plan.terms, sample.truth, task.mask, theta)))
        scores, kept = map(np.concatenate, zip(*batches, strict=True))
        run = table["distribution"] * repeats + table["repeat"]
        head = pd.DataFrame({"method": name, "sample_size": size, "run": run, "kl": scores})
        return head.join(table).assign(pairs_kept=kept)

    cells = list(itertools.product(dict.fromkeys(methods), sizes))
    # One cell compiles while another runs.
    with ThreadPoolExecutor(2) as pool:
        done = tqdm(
            pool.map(run_cell, cells), progress, len(cells), leave=False, disable=progress is None
        )
        return pd.concat(done, ignore_index=True)


def summarize(results: "pd.DataFrame", by: Sequence[str] = ("sample_size",)) -> "pd.DataFrame":
    """Return each method's mean KL for each value of `by`, with its standard error.

    Samples from one truth are not independent, so the error comes from the truths' means. A cell
    with a failed run has no mean.
    """
    cell = [*by, "method"]
    results = results.assign(failed=results["kl"].isna())
    truths = results.groupby([*cell, "distribution"], sort=False).mean(numeric_only=True)
    summary = truths.groupby(cell, sort=False).agg(
        kl=("kl", "mean"),
        stderr=("kl", "sem"),
        pairs_kept=("pairs_kept", "mean"),
        failed=("failed", "any"),
    )
    summary.loc[summary.pop("failed"), ["kl", "stderr"]] = np.nan
    return summary.reset_index()


def make_tasks(
    name: str, plan: Plan, sample: Sample, rows: Array, ratios: Any, rate: float
) -> Task:
    """Return a batch of one method's tasks."""
    method = METHODS[name]
    mask = _select_all(method.select, plan.terms, sample, ratios)
    return Task(
        sample, rows if method.needs_rows else None, mask, jnp.asarray(np.full(len(mask), rate))
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def estimate_all(estimate: Callable[[Plan, Task], Array], plan: Plan, tasks: Task) -> Array:
    """Return the estimates of a batch of tasks."""
    return jax.vmap(functools.partial(estimate, plan))(tasks)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _select_all(
    select: Callable[..., Array], terms: Terms, samples: Sample, ratios: Array
) -> Array:
    return jax.vmap(functools.partial(select, terms))(samples, ratios)


@functools.partial(jax.jit, static_argnums=0)
def _scores(terms: Terms, truths: Array, masks: Array, thetas: Array) -> tuple[Array, Array]:
    def score(truth: Array, theta: Array) -> Array:
        return kl(Distribution.from_probs(truth), LogLinear(terms, theta))

    return jax.vmap(score)(truths, thetas), masks[:, terms.n :].sum(axis=1)


def _require_known(kind: str, names: Sequence[str], known: dict[str, Any]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{kind} must be one of {', '.join(known)}, but is {unknown[0]!r}.")
