"""A spread of fits, bootstraps and sweeps, written against release 0.1 alone.

`results-0.1.json` is what that release gave. To record a release, put its package first on
PYTHONPATH, and run `python -m tests.release.cases FILE`. Names after FILE record those cases alone.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np

import cifjax as cj
from tests import oracle

ROWS = oracle.Islands(1).sample(300)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 3, 300)
GAPS = np.where(np.random.default_rng(2).random(ROWS.shape) < 0.1, np.nan, ROWS)
# The first two variables are never on together.
EXCLUSIVE = np.column_stack([ROWS[:, 0] * (1 - ROWS[:, 1]), ROWS[:, 1:]])
WIDE = oracle.Islands(8).sample(600)
GRID = {"variables": 5, "sample_sizes": 60, "distributions": 2, "repeats": 2, "steps": 60}
SOLVED = ["ml", "auto", "cif", "wald", "ridge", "pseudo", "independent", "uniform", "floor"]
SAMPLED = ["cd", "cd-cif", "pcd", "ml-mcmc", "cd-random"]
# Of a wide fit's many terms, these are enough to show a change.
MOST_TERMS = 40


def fit(data, *arguments, **options):
    result = cj.fit(data, *arguments, **options)
    every = 1 + len(result.estimate) // MOST_TERMS
    return {
        "labels": [result.method, result.status, result.engine, str(result.df)],
        "estimate": result.estimate[::every],
        "stderr": result.stderr[::every],
        "confidence": result.confidence[::every],
        "figures": [result.mean_log_likelihood, result.test_mean_log_likelihood or 0],
    }


def bootstrap(data, *arguments, **options):
    result = cj.bootstrap(data, *arguments, resamples=3, seed=5, **options)
    return {"estimates": result.estimates.ravel()}


def sweep(spec, **options):
    runs = cj.sweep(GRID | spec, progress=False, **options)
    return {
        "labels": [*runs.columns, *runs["status"].unique()],
        "log_likelihood": runs["log_likelihood"],
        "pairs_kept": runs["pairs_kept"],
    }


def answers(data, **options):
    result = cj.fit(data, **options)
    gaps = np.where(np.arange(data.shape[1]) % 3 == 0, data[:4], np.nan)
    return {
        "score": result.score(gaps).each,
        "sample": result.sample(50, seed=3).to_numpy(int).sum(axis=1),
        "impute": result.impute(gaps, most_probable=True).to_numpy(float).sum(axis=1),
        "probability": [result.probability({"x0": 1}, {"x1": 0})],
        "check": result.check(data).ones["predicted"],
    }


case = functools.partial
# These draw no chains, and so agree to rounding on any machine.
EXACT = {
    **{f"fit {name}": case(fit, ROWS, name) for name in ("auto", "ml", "ridge", "cif", "wald")},
    **{f"fit {name}, gaps": case(fit, GAPS, name) for name in ("auto", "ml", "wald")},
    **{
        f"fit {name}, weights": case(fit, ROWS, name, weights=WEIGHTS)
        for name in ("auto", "ml", "cif", "pseudo")
    },
    **{f"fit {name}, boundary": case(fit, EXCLUSIVE, name, test=ROWS) for name in ("ml", "pseudo")},
    "fit ml, gaps and weights": case(fit, GAPS, "ml", weights=WEIGHTS, test=GAPS),
    "fit ml, order 3": case(fit, cj.datasets.rochdale(), "ml", 3),
    "fit ml, adam": case(fit, ROWS, "ml", optimizer="adam"),
    "fit ml, blocks": case(fit, WIDE[:, :15], "ml"),
    "fit auto, terms": case(fit, ROWS, terms=["x0:x1:x2", "x3:x4"]),
    "fit auto, wide and unrefined": case(fit, WIDE[:, :20], engine="approximate", refine=False),
    "fit pseudo, penalty": case(fit, ROWS, "pseudo", penalty=2.0),
    **{
        f"bootstrap {name}": case(bootstrap, ROWS, name)
        for name in ("auto", "ml", "ridge", "cif", "wald", "pseudo")
    },
    "bootstrap ml, gaps and weights": case(bootstrap, GAPS, "ml", weights=WEIGHTS),
    "bootstrap ml, boundary": case(bootstrap, EXCLUSIVE, "ml"),
    "sweep": case(sweep, {"methods": [*SOLVED, "early-stopping"]}),
    "sweep, rows": case(
        sweep, {"methods": ["cif", "pseudo"], "variables": 13, "family": "sparse-ising"}
    ),
    "sweep, data": case(sweep, {"methods": ["ml", "wald"], "data": ROWS, "optimizer": "adam"}),
    "answers": case(answers, ROWS),
}
# In these, another machine's rounding can turn a draw in a chain.
DRAWN = {
    **{f"fit {name}": case(fit, ROWS, name) for name in ("cd", "pcd", "cd-cif")},
    "fit cd, weights": case(fit, ROWS, "cd", weights=WEIGHTS, steps=500),
    "fit cd, boundary": case(fit, EXCLUSIVE, "cd", steps=500),
    "fit pseudo, gaps": case(fit, GAPS, "pseudo", seed=7),
    "fit auto, wide": case(fit, WIDE, seed=7),
    "bootstrap cd": case(bootstrap, ROWS, "cd", steps=500),
    "bootstrap pseudo, gaps": case(bootstrap, GAPS, "pseudo"),
    "sweep, chains": case(sweep, {"methods": SAMPLED, "ratio": [0.4, 0.9]}),
    "sweep, a rule": case(
        sweep,
        {"methods": ["mine"], "optimizer": "natural"},
        estimators={"mine": cj.CDCIF(ratio=0.5, sweeps=2)},
    ),
}


def record(run):
    return {
        key: values if key == "labels" else [float(f"{value:.10g}") for value in values]
        for key, values in run().items()
    }


if __name__ == "__main__":
    cases = [own for own in (EXACT | DRAWN).items() if own[0] in (sys.argv[2:] or own)]
    lines = [f"{json.dumps(name)}: {json.dumps(record(run))}" for name, run in cases]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
