"""`fit`: from data to a model, by any method."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Literal, NamedTuple, cast

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import Keywords, check_seed, seed_key, switch, whole_number
from cifjax.analysis import edges
from cifjax.analysis.growth import grown_terms, grows
from cifjax.analysis.resampling import bootstrapped, of_family, require_resamples
from cifjax.analysis.result import Fit
from cifjax.analysis.slopes import slopes_p_value
from cifjax.analysis.terms import NamedTerms, best_tree, named_terms
from cifjax.data import Dataset, read
from cifjax.data.amounts import Amounts
from cifjax.data.design_options import acting_on
from cifjax.data.options import Names, Source
from cifjax.data.reader import reading_options
from cifjax.data.reading.sources import has_sheets
from cifjax.estimators import Estimator
from cifjax.estimators.auto import Auto
from cifjax.estimators.estimate import Finding, with_findings
from cifjax.estimators.estimator import solved
from cifjax.estimators.families import OfFamily
from cifjax.estimators.methods import Method
from cifjax.estimators.refits import Refits
from cifjax.estimators.registry import estimator_for, name_of, prepared, suited
from cifjax.exact import TooLargeError
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.models import Family
from cifjax.notes import Note, clock, kind_of, message_of
from cifjax.notes.progress import waiting
from cifjax.objectives import Observations
from cifjax.results.absence import NEGLIGIBLE, check_bound
from cifjax.results.assembly import assemble
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.family import FamilyFit, assemble_family
from cifjax.results.origin import Origin, as_arguments, stored_options
from cifjax.results.selection import FDR, check_fdr

_LEVEL = 0.95
# A first approximate fit compiles for about so long on two cores, and nothing can stop that.
_COMPILING_SECONDS = 20


class Problem(NamedTuple):
    """What to fit, checked, and the estimator that suits it."""

    data: Dataset
    observations: Observations
    terms: Terms
    method: str
    estimator: Estimator
    passed_over: int


def fit(
    data: Source,
    method: Method = "auto",
    order: int = 2,
    *,
    counts: Amounts = None,
    weights: Amounts = None,
    terms: NamedTerms | None = None,
    tree: bool = False,
    hidden: int | Literal["auto"] | None = None,
    model: Family | None = None,
    covariates: Names = None,
    moderators: Names = None,
    varying: str | None = None,
    cluster: str | None = None,
    time: bool | None = None,
    lag: int | None = None,
    sum_at_least: int | None = None,
    sum_terms: bool | None = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    fdr: float = FDR,
    negligible: float = NEGLIGIBLE,
    bootstrap: int = 0,
    seed: int = 0,
    **options: object,
) -> Fit:
    """Return the log-linear model with all interactions up to `order`, fitted to the data.

    `data` is a path, an array or a DataFrame. `counts`, `weights` and options such as `columns`,
    `drop` and `missing` are those of `cifjax.data.read`. `test` is more data, matched by name, to
    score the model on. `terms`, such as `["a:b", ("a", "c")]` or by position `[(0, 1)]`, replaces
    `order`: the model then has those interactions, their subsets, and all main effects. A position
    is an array's own, or else that among the variables. `terms` may also be a `Terms`, a
    networkx graph, or the `Path` of a file with a term on each line. With `tree`, they are the
    tree that fits best. `fdr` is the share of the selected interactions that may be expected to be
    absent or of the wrong sign, and `negligible` the log odds ratio below which one does not
    matter. `bootstrap` is a number of resamples, whose intervals the result then has too. With
    order 3 on more than 26 variables, "auto" tries only the triples that the selected pairs point
    to. Variables may be binary, ordinal or nominal, as `read` says; "auto", "ml", "ridge" and
    "pseudo" take all three. The other options are the method's:

    | method | estimate | options |
    |---|---|---|
    | "auto" | what the data can determine | `engine`, `refine`, `time_limit` |
    | "ml" | exact maximum likelihood | `optimizer` |
    | "ridge" | the same, with interactions shrunk | `penalty` |
    | "wald" | the same, of the interactions whose z is large | `cutoff` |
    | "cif" | the same, of those that CIF keeps | `alpha`, `ratio` or `cutoff`; `share_of` |
    | "pseudo" | maximum pseudo-likelihood | `penalty`, `refine`, `time_limit` |
    | "cd", "pcd" | contrastive divergence | `optimizer`, `steps`, `learning_rate`, `sweeps` |
    | "cd-cif" | the same, of those that CIF keeps | those of "cd" and of "cif" |

    Every method takes a study's clusters and time, and all but the last three its whole design:

    | option | says that |
    |---|---|
    | `covariates` | main effects depend on these columns |
    | `categorical` | they also depend on these, whose numbers are only labels |
    | `moderators` | main effects and couplings are linear in these columns |
    | `varying` | both are smooth in this column, which needs "auto" |
    | `cluster` | rows with one value in this column may be dependent |
    | `time` | the rows are a time series, or one for each cluster; by default, if they look so |
    | `lag` | so many previous rows are covariates |
    | `sum_at_least` | rows were included for having so many ones; by default, "auto" looks |
    | `sum_terms` | each number of ones has a term of its own, as in the K-pairwise model |

    With `hidden`, a number or "auto", the model is a `RestrictedBoltzmannMachine`, trained by
    "auto" or "pcd", "cd", "ml" or a `Rule`. Its options are `pairs`, `steps` and `time_limit`.
    What is left open is chosen by the rows of `valid`, or else by some that are held out.

    With `model`, a `Flat`, a `Curved` or any such family, the result is a `FamilyFit` of that
    family's own parameters, which start at the model's. Its variables are the columns in order.

    `method` may also be `Minimize(loss)`, any other `Estimator`, or a `Rule` of `train`, which then
    takes `optimizer`, `steps` and `learning_rate`. All compute in float64, whatever JAX's setting.

    >>> result = fit([[0, 0], [0, 1], [1, 0], [1, 1]], "ml", counts=[3, 1, 1, 2])
    >>> result.status, np.exp(result.estimate[-1]).round(6).item()
    ('converged', 6.0)
    """
    options |= {
        "counts": counts,
        "weights": weights,
        "tree": tree,
        "hidden": hidden,
        "model": model,
        "valid": valid,
        "covariates": covariates,
        "moderators": moderators,
        "varying": varying,
        "cluster": cluster,
        "time": time,
        "lag": lag,
        "sum_at_least": sum_at_least,
        "sum_terms": sum_terms,
    }
    check_seed(seed)
    fdr = check_fdr(fdr)
    negligible = check_bound(negligible)
    resamples = whole_number("bootstrap", bootstrap, least=0)
    problem = pose(data, method, order, terms, of_training(data, test, options), seed)
    if resamples:
        require_resamples(resamples, problem.terms, problem.observations, hidden=hidden is not None)
    held_out = None if test is None else read_test(test, problem.data, options)
    given = {"data": data, "method": method, "order": order, "terms": terms, "test": test}
    given |= options | {"fdr": fdr, "bootstrap": resamples or None, "seed": seed}
    given["negligible"] = None if negligible == NEGLIGIBLE else negligible
    result = solve(problem, held_out, seed, fdr, as_arguments(given), negligible)
    if resamples:
        resampled = _bootstrapped(problem, result, resamples, _LEVEL, seed)
        if resamples * (1 - _LEVEL) < 2:
            notes = (*resampled.notes, Note("few-resamples", resamples=resamples))
            resampled = dataclasses.replace(resampled, notes=notes)
        result = dataclasses.replace(result, bootstrap=resampled)
    return result


def bootstrap(
    data: Source,
    method: Method = "auto",
    order: int = 2,
    *,
    resamples: int = 1000,
    level: float = _LEVEL,
    terms: NamedTerms | None = None,
    fdr: float = FDR,
    seed: int = 0,
    **options: object,
) -> Bootstrap:
    """Return `fit`'s estimate on each of many resamples of the rows. The options are `fit`'s.

    A row that `counts` repeats is drawn as that many rows, and a row keeps its sampling weight.
    With `cluster` whole clusters are drawn, and with `time` blocks of consecutive rows.
    """
    resamples = whole_number("resamples", resamples, least=1)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level}.")
    check_seed(seed)
    fdr = check_fdr(fdr)
    problem = pose(data, method, order, terms, options, seed)
    hidden = options.get("hidden") is not None
    require_resamples(resamples, problem.terms, problem.observations, hidden=hidden)
    given = {"data": data, "method": method, "order": order, "terms": terms}
    arguments = as_arguments(given | options | {"fdr": fdr, "seed": seed})
    return _bootstrapped(
        problem, solve(problem, None, seed, fdr, arguments), resamples, level, seed
    )


def _bootstrapped(
    problem: Problem, result: Fit, resamples: int, level: float, seed: int
) -> Bootstrap:
    if not isinstance(result, FamilyFit):
        return bootstrapped(result, resamples, level)
    refits = Refits(problem.estimator, problem.terms, problem.observations, seed)
    return cast(Bootstrap, of_family(result, refits, resamples, level))


def pose(
    source: Source,
    method: Method,
    order: int,
    named: NamedTerms | None,
    options: Keywords,
    seed: int = 0,
) -> Problem:
    """Return the problem that `fit`'s arguments describe, or raise `ValueError`."""
    options = dict(options)
    tree = switch("tree", options.pop("tree", False))
    if tree and (named is not None or order != 2):
        raise ValueError(Note("tree-and-terms"))
    valid = options.pop("valid", None)
    if options.get("model") is None:
        options.pop("model", None)
    elif tree or named is not None or order != 2 or options.get("hidden") is not None:
        raise ValueError(Note("family-and-terms"))
    if options.get("hidden") is None:
        options.pop("hidden", None)
        if valid is not None:
            raise ValueError(Note("valid-without-hidden"))
    estimator = estimator_for(
        method, {k: v for k, v in options.items() if k not in reading_options()}
    )
    order = whole_number("order", order, least=1)
    reading = {k: v for k, v in options.items() if k in reading_options()}
    rates = "any" if estimator.takes_short_series else "effects"
    pooled = tree or "covariates" not in estimator.designs
    data = read_training(source, reading | {"rates": "pooled" if pooled else rates})
    data = data.allowing_for_order() if "time" in estimator.designs else data
    user = f"the method {name_of(method)}" + " with hidden units" * ("hidden" in options)
    user = "training by steps" if estimator.takes_steps else user
    if "varying" in data.plan.options and "varying" not in estimator.designs:
        raise ValueError(Note("curves-need-auto", user=user))
    data.require_designs(user, estimator.designs, estimator._limitation)
    if tree:
        data.require_designs(
            "the choice of a tree",
            acting_on("errors"),
            "that is best only for rows from one distribution",
        )
    if valid is not None:
        held = read_test(valid, data, options, "in-valid-data")
        estimator = dataclasses.replace(estimator, valid=held.observations())
    observations = data.to_fit()
    notes: list[str] = []
    try:
        if data.n > limits.VARIABLES:
            raise TooLargeError(f"{data.n:,} variables are past the limit of {limits.VARIABLES:,}.")
        if isinstance(estimator, OfFamily):
            estimator.suited_to(data.coding.terms(Terms.up_to(data.n, 1)), observations)
            _require_possible(estimator.model, data)
            terms = estimator.terms_for(observations).whole
        elif tree:
            terms = best_tree(observations, data.coding.scales)
            notes.append(Note("tree", pairs=len(terms) - data.n))
        elif named is None and data.coding.scales.is_binary and grows(estimator, data.n, order):
            data = edges.allowing_for_edge(data, Terms.up_to(data.n), seed)
            terms = grown_terms(estimator, data.to_fit(), seed, notes)
            estimator = dataclasses.replace(estimator, engine="approximate")
        elif named is None:
            terms = Terms.up_to(data.n, order)
        else:
            probe = functools.partial(suited, estimator, rows=observations)
            terms = named_terms(
                data.variables, named, lambda some: probe(data.coding.terms(some)), notes
            )
        terms = data.coding.terms(terms)
        if terms.order == 1 and data.plan.moderation.columns:
            raise ValueError(Note("nothing-to-moderate"))
        if isinstance(estimator, Auto) and not tree:
            data = edges.allowing_for_edge(data, terms, seed)
        estimator, observations = prepared(estimator, user, terms, data)
    except TooLargeError as error:
        hints = [note for note in data.notes if kind_of(note) == "wide-table"]
        raise TooLargeError(Note("lines", lines=[message_of(error), *hints])) from None
    data = dataclasses.replace(data, notes=(*data.notes, *notes))
    passed_over = math.comb(data.n + 1, 2) - len(terms.whole) if tree else 0
    name = name_of(estimator if isinstance(estimator, OfFamily) else method)
    return Problem(data, observations, terms, name, estimator, passed_over)


def _require_possible(model: Family, data: Dataset) -> None:
    with jax.enable_x64(True):
        impossible = np.isinf(model.energy(data.patterns[~data.incomplete]))
    if impossible.any():
        raise ValueError(
            Note("impossible-under-base", rows=data.counts[~data.incomplete][impossible].sum())
        )


@waiting("fitting")
def solve(
    problem: Problem,
    test: Dataset | None,
    seed: int,
    fdr: float,
    arguments: Mapping[str, str],
    negligible: float = NEGLIGIBLE,
) -> Fit:
    """Return the result of solving a problem once."""
    data, observations, terms, method, estimator, passed_over = problem
    if estimator.allowed_seconds is not None and estimator.allowed_seconds < _COMPILING_SECONDS:
        note = Note("short-time-limit", seconds=_COMPILING_SECONDS)
        warnings.warn(note, RuntimeWarning, stacklevel=4)
    plain = data.weights is None and observations.design is None
    listable = plain and data.is_whole and not data.incomplete.any()
    if listable and estimator.wants_rows(data.size):
        observations = Observations(data.rows().astype(np.float32))
    with jax.enable_x64(True), clock.limited_to(estimator.allowed_seconds):
        estimate = jax.block_until_ready(solved(estimator, seed_key(seed), terms, observations))
        if estimator.takes_steps and not np.isfinite(estimate.theta).all():
            raise FloatingPointError(Note("diverged"))
        if estimate.model is not None:
            return cast(Fit, assemble_family(data, test, method, estimate, seed))
        late = Finding("unhurried", clock.out_of_time() and estimate.engine == "exact")
        estimate = edges.with_low_sums(with_findings(estimate, late), terms, data, seed)
        if edges.is_open(data) and is_solved(estimate.status):
            edge = edges.edge_of(data.observations(), terms, seed, estimate)
            estimate = with_findings(estimate, Finding("truncated-sums", edge > 0, least=edge))
        result = Fit(**vars(assemble(data, test, terms, method, estimate, seed=seed, fdr=fdr)))
        moderated = slopes_p_value(terms, observations, result.engine, seed)
        if estimator.allowed_seconds is not None:
            # Asked for later, these would take their full time.
            _ = result.psi, result.misses
    return dataclasses.replace(
        result,
        _origin=Origin(data, estimator, seed, arguments),
        _passed_over=passed_over,
        negligible=negligible,
        moderation_p_value=moderated,
        _options=stored_options(method, estimator),
    )


def of_training(data: Source, test: "Source | None", options: Keywords) -> Keywords:
    """Return the options without `sheet`, if that can only be meant for the test data."""
    meant_for_test = has_sheets(test) and not has_sheets(data)
    return {key: value for key, value in options.items() if key != "sheet" or not meant_for_test}


def read_training(source: Source, reading: Keywords) -> Dataset:
    """Return the data to fit, refusing at once a table that is far too wide."""
    return read(source, most_variables=limits.VARIABLES, **reading)


def read_test(
    test: Source, data: Dataset, options: Keywords, fault: str = "in-test-data"
) -> Dataset:
    """Return more data, coded like `data` and read with its options."""
    shared = ["missing", "most_missing"]
    if not isinstance(test, Dataset):
        shared += ["transpose", "header", "names", "sheet", "encoding"]
        shared += [role for role in ("counts", "weights") if isinstance(options.get(role), str)]
    reading = {key: options[key] for key in shared if options.get(key) is not None}
    try:
        return read(
            test, like=data.coding, conventions=data.conventions, sheet_if_several=True, **reading
        )
    except ValueError as error:
        raise ValueError(Note(fault, problem=message_of(error))) from None
