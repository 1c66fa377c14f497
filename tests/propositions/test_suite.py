import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cifjax as cj
from cifjax.propositions import CHECKS, Check, against, boltzmann, definitions, excess


def scaled(name, factor):
    formula = CHECKS[name].formula
    return lambda *point: jax.tree.map(lambda value: value * factor, formula(*point))


def independent(probs, *_):
    return cj.tailor(cj.Distribution.from_probs(probs), order=1).probs()


def without_the_first(probs, seed):
    return jnp.arange(7) > 0


def appendix_e(probs, steps):
    metric, kept = definitions.fisher_mixed(probs, 1), steps * (np.arange(7) % 2 == 0)[None]
    return jnp.sqrt(((kept @ metric) * kept).sum(axis=1) / ((steps @ metric) * steps).sum(axis=1))


# Any other check gets its own formula, a thousandth too large.
WRONG = {
    "proposition-2": lambda probs: jnp.abs(CHECKS["proposition-2"].formula(probs)),
    "proposition-3": lambda probs: CHECKS["proposition-3"].formula(probs).at[:, 0, -1].set(1e-4),
    "proposition-4": lambda probs: (40.0, 0.25),
    "lemma-6": scaled("lemma-6", 10),
    "kept-distance": appendix_e,
    "proposition-5-direction": without_the_first,
    "proposition-5-surface": without_the_first,
    "proposition-5-fisher": lambda probs, seed: (6 / 7) ** 0.5,
    "typical-finite-step": CHECKS["typical-linear-step"].formula,
    "typical-linear-step": CHECKS["typical-finite-step"].formula,
    "tailored-projection": independent,
    "tailored-likelihood": lambda probs, theta: probs,
    "pythagoras": independent,
    "pythagoras-terms": independent,
    "flatness": lambda probs, alpha: CHECKS["constant-curvature"].formula(probs, 0.999),
    "flat-embedding": lambda *point: CHECKS["gauss"].formula(*point),
    "natural-newton": lambda probs, data: definitions.eta(data) - definitions.eta(probs),
    "natural-invariance": lambda probs, data: (data - probs)[1:],
    "jeffreys-bernoulli": lambda probs: jnp.log(8 / np.pi * jnp.sqrt(probs.prod())),
    "best-precision": lambda p, size: jnp.sqrt(12 * p * (1 - p) / size),
    "iterative-projection": scaled("iterative-projection", 100),
    "gibbs-sweep": boltzmann.after_parallel_update,
    "parallel-update": boltzmann.after_sweep,
}


def test_every_check_passes(command):
    status, output, _ = command("verify", "--json")
    checks = json.loads(output)["checks"]
    assert [check["name"] for check in checks if check["passed"]] == list(CHECKS)
    assert all(check["error"] <= check["tolerance"] for check in checks)
    assert status == 0


@pytest.mark.parametrize("name", CHECKS)
def test_a_wrong_formula_is_caught(name):
    check = CHECKS[name]
    wrong = WRONG.get(name) or scaled(name, 1.001)
    sizes = [3] if 3 in check.sizes else check.sizes[:1]
    outcome = dataclasses.replace(check, formula=wrong, sizes=sizes).run()
    assert outcome.tolerance < outcome.error < np.inf


def test_a_failure_exits_1_and_nan_is_a_failure(command, monkeypatch):
    claim = Check("claim", "Σ p is NaN", lambda probs: jnp.nan, against(jnp.sum), sizes=[2])
    monkeypatch.setitem(CHECKS, "claim", claim)
    status, output, _ = command("verify", "claim")
    assert (status, output.split(":")[0]) == (1, "FAIL  claim")
    assert json.loads(command("verify", "claim", "--json")[1])["checks"][0]["error"] is None


def test_the_paper_is_corrected_in_the_output(command):
    output = command("verify", "worked-example")[1]
    assert "0.0083% (printed 0.001%)" in output
    assert "93.7500% (printed 94.45%)" in output


def test_an_unknown_check(command):
    status, _, errors = command("verify", "proposition-9")
    assert status == 2
    assert "proposition-1" in errors


def test_a_claim_about_small_quantities_is_judged_on_their_scale():
    def outcome(left, right, **options):
        return Check("c", "", lambda p: left, against(lambda p: right), sizes=[2], **options).run()

    assert not outcome(1e-12, 2e-12).passed
    assert not outcome(2e-12, 1e-12, error=excess).passed
    assert outcome(1e-12, 1e-12 + 1e-25).passed
    assert not outcome(1e-12, 0.0, scale=1e-10).passed
    assert outcome(1e-12, 0.0, scale=1).passed
    assert "no scale is stated" in outcome(1e-12, 0.0).details[0]
