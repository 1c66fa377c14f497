"""Choosing among models of a table by the length of its code."""

import math
from typing import Unpack, cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax import coding, limits
from cifjax._kernel import seed_key
from cifjax.analysis.orders import Orders
from cifjax.coding.lengths import Code, Family
from cifjax.data import Dataset, read
from cifjax.data.design_options import acting_on
from cifjax.data.options import Designed, Source
from cifjax.estimators.cif import CIFOptions
from cifjax.exact import TooLargeError
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.results.lengths import CodeLengths, Entry

# Past this, the third order's many fits would take minutes.
_THIRD_ORDER_VARIABLES = 18
# A plug-in code that has no closed form goes through the rows one by one.
_PLUG_IN_ROWS = 10**6


@waiting("coding")
def codelength(data: Source, *, seed: int = 0, **reading: Unpack[Designed]) -> CodeLengths:
    """Return the independent, CIF-reduced, pairwise, third-order and saturated models' lengths.

    Options are the reader's. CIF chooses its pairs from the data, so its lengths include naming
    them. `seed` fixes the sampling of ∫√det J, and the order in which the plug-in code meets rows.
    With missing cells, weights, broken counts, covariates or a least sum, only the code "bic" is
    defined, and the saturated model is left out.
    """
    dataset = read(data, most_variables=limits.TABLE_VARIABLES, **reading)
    dataset.require_binary("a code length")
    reason = "its codes take the rows to be independent"
    dataset.require_designs("a code length", acting_on("predictor", "states"), reason)
    dataset.require_no_sum_terms("a code length")
    if dataset.n > limits.TABLE_VARIABLES:
        facts = {"most": limits.TABLE_VARIABLES, "variables": dataset.n}
        raise TooLargeError(Note("too-wide", work="a code length", **facts))
    notes = [*dataset.notes, *[Note("codes-ignore-order")] * (dataset.autocorrelation is not None)]
    entries = []
    with jax.enable_x64(True):
        unequal = dataset.weights is not None or not dataset.is_whole
        if unequal or dataset.incomplete.any() or dataset.plan.conditional:
            return _by_likelihoods(dataset, notes)
        key = seed_key(seed)
        rows = None
        if dataset.size <= _PLUG_IN_ROWS:
            rows = np.random.default_rng(seed).permutation(dataset.rows())
        else:
            notes.append(Note("closed-codes", most=_PLUG_IN_ROWS))
        for name, (family, naming) in _candidates(dataset, notes).items():
            closed = isinstance(family, coding.Multinomial) or family.order == 1
            size = family.outcomes - 1 if isinstance(family, coding.Multinomial) else len(family)
            for code, length in _lengths(family, dataset, rows, closed, key).items():
                facts = length.approximation, float(length.error), bool(length.boundary)
                entries.append(Entry(name, size, code, float(length.nats) + naming, *facts))
    return CodeLengths(dataset.variables, dataset.size, tuple(entries), (*notes, *_doubts(entries)))


def _by_likelihoods(data: Dataset, notes: list[str]) -> CodeLengths:
    """Return the lengths L + (k/2) log N, of whatever the rows observe."""
    models = {name: pair for name, pair in _candidates(data, notes).items() if name != "saturated"}
    families = [cast(Terms, family) for family, _ in models.values()]
    nested = Orders.of(data.observations(), Terms.up_to(data.n, families[-1].order))
    size = data.effective_size
    entries = []
    for (name, (_, naming)), family in zip(models.items(), families, strict=True):
        members = set(family)
        fit = nested.fitted(np.array([term in members for term in nested.likelihood.terms]))
        if math.isnan(fit.log_likelihood):
            raise FloatingPointError(f"the fit of the {name} model did not converge.")
        count = int(fit.free.sum())
        nats = count / 2 * math.log(size) - size * fit.log_likelihood + naming
        entries.append(Entry(name, count, "bic", nats, "Schwarz", 0.0, bool(fit.boundary)))
    return CodeLengths(data.variables, data.size, tuple(entries), (*notes, Note("bic-alone")))


def _candidates(
    data: Dataset, notes: list[str]
) -> dict[str, tuple[Terms | coding.Multinomial, float]]:
    """Return each model, with the nats that it takes to say which terms it has."""
    n = data.n
    pairwise = Terms.up_to(data.n, 2)
    mask = CIFOptions().confident(pairwise, data.observations())
    kept = Terms(n, (term for term, keep in zip(pairwise, mask.tolist(), strict=True) if keep))
    pairs = len(pairwise) - n
    models: dict[str, tuple[Terms | coding.Multinomial, float]] = {
        "independent": (Terms.up_to(n, 1), 0),
        "cif": (kept, math.log((pairs + 1) * math.comb(pairs, len(kept) - n))),
        "pairwise": (pairwise, 0),
    }
    if n > _THIRD_ORDER_VARIABLES:
        notes.append(Note("no-third-order", most=_THIRD_ORDER_VARIABLES))
    else:
        models["third-order"] = Terms.up_to(n, 3), 0
    return models | {"saturated": (coding.Multinomial(2**n), 0)}


def _lengths(
    family: Family, data: Dataset, rows: np.ndarray | None, closed: bool, key: PRNGKeyArray
) -> dict[Code, coding.CodeLength]:
    if rows is not None and not closed:
        return coding.code_lengths(family, rows, key=key)
    codes: list[Code] = [code for code in coding.CODES if closed or code != "plug-in"]
    patterns = data.patterns
    if isinstance(family, coding.Multinomial):
        patterns = patterns @ 2 ** np.arange(data.n)
    return coding.code_lengths(family, patterns, codes, counts=data.counts, key=key)


def _doubts(entries: list[Entry]) -> list[Note]:
    notes = []
    if on_boundary := dict.fromkeys(entry.model for entry in entries if entry.boundary):
        notes.append(Note("boundary-codes", models=list(on_boundary)))
    if errors := {e.model: e.error / math.log(2) for e in entries if e.error > math.log(2)}:
        each = [f"{model} {bits:.0f}" for model, bits in errors.items()]
        notes.append(Note("sampled-volumes", errors=each))
    return notes
