"""A fit on one screen: what was read, how well the model fits, and the terms to report."""

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from cifjax._kernel import Json
from cifjax.data.dataset import Coding, Labels
from cifjax.lattice.space import within_sets
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes import Note
from cifjax.notes.text import counted, listed, printable, shortened, term_labels
from cifjax.results import covariates, rendering, tables, units
from cifjax.results.absence import tally
from cifjax.results.moderation import curves_of, slopes_of
from cifjax.results.record import Record
from cifjax.results.scales import Scale
from cifjax.results.selection import Selection

if TYPE_CHECKING:
    import pandas as pd

# A line of codings names so many variables, or the commonest coding's so few; and there are at most
# so many lines.
_NAMES_A_CODING = 8
_NAMES_OF_THE_USUAL = 3
_CODINGS = 6
# One-hot sets take a line each, up to so many.
_ONE_HOT_SETS = 6
# Labels that a reader would guess.
_PLAIN_LEVELS = ("0", "1")
_LABEL_LENGTH = 20
# The columns that a table of couplings has no one number for.
_OF_ONE_COUPLING = ["estimate", "stderr", "low", "high", "bootstrap_low", "bootstrap_high"]
_FORMATS = {
    "stderr": ".4f",
    "low": ".4f",
    "high": ".4f",
    "z": ".2f",
    "confidence": ".3f",
    "sign_confidence": ".3f",
    "bootstrap_low": ".4f",
    "bootstrap_high": ".4f",
    "bootstrap_selected": ".3f",
}


def parts(
    fit: Record, frame: "pd.DataFrame", selection: Selection, scale: Scale, every: bool
) -> rendering.View:
    """Return the facts, and the columns of the selected terms in `frame`, or of `every` term."""
    import pandas as pd

    terms = fit.terms
    facts = _facts(fit, f"order {terms.order}", scale, every)
    places = _every_term(fit, selection) if every else _leading_terms(fit, selection)
    if terms.order > 1:
        facts.append(("selected", _selected(fit, selection)))
    if terms.order > 1 and selection.basis != "none":
        facts.append(("the others", absent(fit, frame["verdict"].to_numpy())))
    if terms.order > 2 and scale == "spins":
        facts.append(("scale", "in ±1 coding, only terms that no larger one holds are tested"))
    if len(places) < len(terms):
        facts.append(("left out", _left_out(fit, selection, places)))
    shown = frame.iloc[places].assign(go_together=in_words(fit, places, selection))
    shown["variables"] = rendering.spelled(shown)
    if not every and (whole := tables.is_tabled(terms)[places]).any():
        shown["variables"] = frame["variables"].iloc[places].to_numpy()
        shown.loc[whole, shown.columns.intersection(_OF_ONE_COUPLING)] = np.nan
        shown["whole"] = whole
    if fit.plan.valued.adjusts or (every and fit.plan.adjusts):
        fact, effects = _effects(fit, scale, every)
        facts += [("effects", fact)] * bool(fact)
        shown = pd.concat([shown, effects]) if len(effects) else shown
    if "moderators" in fit.plan.options:
        fact, slopes = _slopes(fit, scale, every)
        facts.append(("moderation", fact))
        shown = pd.concat([shown, slopes]) if len(slopes) else shown
    if "varying" in fit.plan.options:
        curves = curves_of(fit)
        varying = rendering.spelled(curves.terms.query("varies"))
        facts.append(("curves", curves._finding))
        facts += [("varying", listed(term_labels(varying), _NAMES_A_CODING))] * bool(varying)
    return facts, _columns(selection, shown, scale, every)


def absent(fit: Record, verdicts: np.ndarray) -> str:
    """Return how many interactions are negligible, and how many undecided."""
    _, negligible, undecided = tally(fit.terms, verdicts)
    bound = f"a log odds ratio within ±{fit.negligible:g}"
    return f"{negligible:,} negligible ({bound}), and {undecided:,} undecided"


def in_words(fit: Record, places: np.ndarray, selection: Selection) -> np.ndarray:
    """Return the labels that go together in each selected pair, unless 0 and 1 say it all."""
    levels = [
        ["low", "high"] if kind == "ordinal" else [level or "other" for level in own]
        for own, kind in zip(fit.coding.levels, fit.kinds.values(), strict=True)
    ]
    firsts = tables.leads(fit.terms)
    tabled = tables.is_tabled(fit.terms)
    short = shortened(list({level for pair in levels for level in pair}), _LABEL_LENGTH)
    exclusive = fit._of_kinds(["exclusive-pairs"])
    apart = {name for note in exclusive for name in cast(list[str], note.fields["names"])}
    words: list[str | None] = []
    for place in places:
        term = fit.terms[place]
        first, second = levels[term[0]], levels[term[-1]]
        plain = tuple(first) == tuple(second) == _PLAIN_LEVELS
        if ":".join(fit.variables[i] for i in term) in apart:
            words.append(f"{short[first[1]]} never with {short[second[1]]}")
        elif len(term) != 2 or plain or not (selection.selected[place] and firsts[place]):
            words.append(None)
        elif tabled[place]:
            table = tables.steps(fit.terms, np.asarray(fit.model.theta), place)
            table = tables.in_z(table, [_shares(fit, variable) for variable in term])
            row, column = np.unravel_index(table.argmax(), table.shape)
            words.append(f"{short[first[row]]} with {short[second[column]]}")
        else:
            words.append(f"{short[first[1]]} with {short[second[int(fit.estimate[place] > 0)]]}")
    return np.array(words, object)


def _shares(fit: Record, variable: int) -> np.ndarray:
    """Return the shares of a nominal variable's levels, or even ones for any other's one step."""
    levels = fit.terms.levels
    if not levels.nominal[variable] or fit._usual is None:
        return np.full(2, 0.5)
    return np.asarray(levels.chances(fit._usual().rates, fit.rows))[
        variable, : levels.counts[variable]
    ]


def _effects(fit: Record, scale: Scale, every: bool) -> tuple[str, "pd.DataFrame"]:
    """Return how many effects of covariates are selected, and the clearest of those as terms."""
    scores = fit.coding.score_names
    effects = covariates.table(scores, fit.plan, fit.effects, fit.fdr, scale)
    short = shortened([*scores, *fit.plan.effects(scores)])
    names = zip(effects["variable"], effects["covariate"], strict=True)
    effects["label"] = [f"{short[variable]} ← {short[name]}" for variable, name in names]
    selected = effects["selected"].to_numpy()
    waves = list(fit.plan.moderation.waves)
    if not (tested := len(scores) * (len(fit.plan.valued.effects(scores)) - len(waves))) and waves:
        return "", effects
    fact = f"{selected.sum():,} of the covariates' {tested:,} selected, by Benjamini–Hochberg"
    if fit.plan.moderation.columns:
        fact += ", where all other variables are at their first level"
    if every:
        return fact, effects
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.delete(abs(fit.effects.values) / fit.effects.stderr, waves, axis=1)
    order = np.argsort(-np.nan_to_num(z).ravel())
    places = order[selected[order]][: rendering.SCREEN_ROWS]
    if hidden := len(effects) - len(places):
        fact = Note("some-effects", selected=fact, hidden=hidden)
    return fact, effects.iloc[places]


def _slopes(fit: Record, scale: Scale, every: bool) -> tuple[str, "pd.DataFrame"]:
    """Return the same for the slopes."""
    slopes = slopes_of(fit)
    table = slopes.to_frame()
    short = shortened(list(table["moderator"]))
    each = zip(term_labels(rendering.spelled(table)), table["moderator"], strict=True)
    shown = table[["selected"]].assign(label=[f"{term} ← {short[by]}" for term, by in each])
    if scale == "odds":
        shown[["estimate", "low", "high"]] = np.exp(table[["estimate", "low", "high"]])
    else:
        unit = 2.0 ** table["variables"].map(len).to_numpy()[:, None] if scale == "spins" else 1
        shown[["estimate", "stderr"]] = table[["estimate", "stderr"]] / unit
    order = np.argsort(-abs(table["estimate"] / table["stderr"]).to_numpy())
    places = order[table["selected"].to_numpy()[order]][: rendering.SCREEN_ROWS]
    return slopes._finding, shown if every else shown.iloc[places]


def design_part(fit: Record, scale: Scale) -> Json:
    """Return what a study's design adds to a fit's JSON."""
    plan = fit.plan
    if not plan.options:
        return {"covariates": [], "moderation": []}
    effects = covariates.table(fit.coding.score_names, plan, fit.effects, fit.fdr, scale)
    levels = {
        covariate.name: covariate.levels and list(covariate.levels) for covariate in plan.covariates
    }
    design = plan._asdict() | {"covariates": levels} | dict(plan.others)
    del design["others"]
    return {
        "covariates": rendering.records(effects),
        "moderation": rendering.records(slopes_of(fit).table) if "moderators" in design else [],
        "moderation_p_value": rendering.plain(fit.moderation_p_value),
        "curves": curves_of(fit).to_dict() if "varying" in design else None,
        "design": design,
        "stderr_df": rendering.plain(fit.stderr_df),
    }


def hidden_parts(fit: Record, every: bool) -> rendering.View:
    """Return the facts of a machine with hidden units, and its first units, or `every` one."""
    machine = cast(RestrictedBoltzmannMachine, fit.model)
    shape = counted(len(fit._units), "hidden unit") + " and pairs" * machine.terms.pairs
    facts = _facts(fit, shape, "bits", every)
    shown = fit._units if every else fit._units[: rendering.SCREEN_ROWS]
    if hidden := len(fit._units) - len(shown):
        facts.append(("left out", Note("left-out", terms=[counted(hidden, "more unit")])))
    weights = np.asarray(machine.weights).T
    meanings = [units.meaning(unit, weights[k], fit.coding) for k, unit in enumerate(shown)]
    digits = len(str(len(shown)))
    return facts, {
        "unit, and what turns it on": [
            f"h{k:<{digits}}  {text}" for k, text in enumerate(meanings)
        ],
        "on in": [f"{unit.share:.1%}" for unit in shown],
    }


def hidden_part(fit: Record) -> Json:
    """Return what a machine with hidden units adds to a fit's JSON."""
    machine = fit.model
    if not isinstance(machine, RestrictedBoltzmannMachine):
        return {}
    each = zip(fit._units, machine.hidden_biases.tolist(), machine.weights.T.tolist(), strict=True)
    described = [
        {
            "share": unit.share,
            "variables": [fit.variables[i] for i in unit.columns],
            "readable": units.is_readable(unit),
            "bias": bias,
            "weights": weights,
        }
        for unit, bias, weights in each
    ]
    return {"hidden": len(described), "pairs": machine.terms.pairs, "units": described}


def _facts(fit: Record, shape: str, scale: Scale, every: bool) -> list[tuple[str, str]]:
    facts = [
        ("method", f"{printable(fit.method)}, {shape}"),
        *(("warning", warning) for warning in _empty_rows(fit)),
        ("engine", fit.engine),
        ("status", fit.status),
        ("data", f"{counted(fit.rows, 'row')} of {counted(len(fit.variables), 'variable')}"),
    ]
    facts += [("design", line) for line in fit.plan.phrases()]
    facts += [("coding", line) for line in _coding_lines(fit.coding, scale, every)]
    facts += [("one-hot", line) for line in _one_hot_lines(fit, every)]
    return facts + _goodness(fit)


def _empty_rows(fit: Record) -> list[Note]:
    """Return a warning if more rows have no variable at 1 than the model can explain."""
    misses = (miss for miss in fit.misses if isinstance(miss, Note) and miss.kind == "missed-none")
    shares = (cast(dict[str, float], miss.fields) for miss in misses)
    return [Note("too-many-zeros") for own in shares if own["observed"] > own["predicted"]]


def _one_hot_lines(fit: Record, every: bool) -> list[str]:
    short = shortened(fit.variables)
    most = len(short) if every else _NAMES_A_CODING
    lines = [listed((short[name] for name in members), most) for members in fit.one_hot]
    return lines if every else _capped(lines, _ONE_HOT_SETS, "sets")


def _goodness(fit: Record) -> list[tuple[str, str]]:
    facts = []
    for kind, score in {"": fit.log_likelihood, "test ": fit.test_log_likelihood}.items():
        if score is not None and not math.isnan(score.value):
            figure = f"{score.value:.{6 if score.exact else 3}f} nats a row ({score.label})"
            facts.append((f"{kind}log-likelihood", figure))
    # With more degrees of freedom than rows, most cells are empty and the deviance means nothing.
    if 0 < fit.df <= fit.rows and not math.isnan(fit.deviance):
        chance = fit.deviance_p_value
        test = "" if math.isnan(chance) else f", {rendering.p_is(chance)}"
        facts.append(("deviance", f"{fit.deviance:.4f} on {fit.df:,} df{test}"))
    if not math.isnan(fit.moment_gap):
        gap = f"{fit.moment_gap:.1f} standard errors from the data's (root mean square)"
        facts.append(("moments", gap))
    return facts + [("misses", miss) for miss in fit.misses]


def _every_term(fit: Record, selection: Selection) -> np.ndarray:
    """Return the selected terms, the other interactions, each by clarity, and the main effects."""
    main = fit.terms.sizes == 1
    clarity = np.where(main, 0, selection.clarity)
    return np.lexsort((-clarity, ~selection.selected, main))


def _leading_terms(fit: Record, selection: Selection) -> np.ndarray:
    places = _every_term(fit, selection)
    terms = fit.terms
    if terms.order == 1:
        wanted = np.ones(len(terms), bool)
    elif selection.basis == "none":
        wanted = (terms.sizes > 1) & np.isfinite(fit.estimate) & (fit.estimate != 0)
        wanted &= ~within_sets(terms, fit._sets)
    else:
        wanted = selection.selected
    wanted = wanted & (tables.leads(terms) | (terms.sizes == 1))
    return places[wanted[places]][: rendering.SCREEN_ROWS]


def _selected(fit: Record, selection: Selection) -> str:
    interactions = counted((fit.terms.whole.sizes > 1).sum(), "interaction")
    some = f"{(selection.selected & tables.leads(fit.terms)).sum():,} of {interactions}"
    rate = f"{100 * fit.fdr:g}%"
    return {
        "signs": f"{some}, by sign; at most {rate} are expected to be wrong",
        "tests": f"{some}, by Benjamini–Hochberg at a false discovery rate of {rate}",
        "none": "none, since no interaction has a standard error; any estimates go by size",
    }[selection.basis]


def _left_out(fit: Record, selection: Selection, shown: np.ndarray) -> Note:
    hidden = np.ones(len(fit.estimate), bool)
    hidden[shown] = False
    main = fit.terms.sizes == 1
    within = within_sets(fit.terms, fit._sets)
    lost = ~main & ~within & np.isnan(fit.estimate)
    groups = {
        ("more selected interaction", ""): selection.selected,
        ("other interaction", ""): ~main & ~within & ~lost & ~selection.selected,
        ("interaction within a one-hot set", "interactions within one-hot sets"): within,
        ("interaction with no estimate", "interactions with no estimate"): lost,
        ("main effect", ""): main,
    }
    firsts = tables.leads(fit.terms) | main
    counts = {nouns: (hidden & members & firsts).sum() for nouns, members in groups.items()}
    in_tables = tables.is_tabled(fit.terms) & np.isin(fit.terms.wholes, fit.terms.wholes[shown])
    counts["coupling of those tables", "couplings of those tables"] = in_tables.sum()
    return Note("left-out", terms=[counted(n, *nouns) for nouns, n in counts.items() if n])


def _columns(
    selection: Selection, frame: "pd.DataFrame", scale: Scale, every: bool
) -> dict[str, list[str]]:
    if selection.basis == "tests" and "stderr" in frame:
        frame = frame.assign(z=frame["estimate"] / frame["stderr"])
    if not every:
        frame = frame.drop(columns="confidence")
    columns = {"term": term_labels(list(frame["variables"].dropna()))}
    if "label" in frame:
        columns["term"] += map(printable, frame["label"].dropna())
    title = "odds ratio" if scale == "odds" else "estimate"
    columns[title] = rendering.cells(frame["estimate"], ".4f", "none")
    for row in np.flatnonzero(frame["whole"].eq(True)) if "whole" in frame else ():
        columns[title][row] = "a table"
    for name, spec in _FORMATS.items():
        if name in frame and frame[name].notna().any():
            columns[name.replace("_", " ")] = rendering.cells(frame[name], spec)
    if frame["go_together"].notna().any():
        columns["go together"] = list(frame["go_together"].fillna(""))
    if every and frame["selected"].any():
        columns["selected"] = ["yes" if selected else "" for selected in frame["selected"]]
    if every and selection.basis != "none" and frame["verdict"].notna().any():
        columns["verdict"] = list(frame["verdict"].fillna(""))
    return columns


def _coding_lines(coding: Coding, scale: Scale, every: bool) -> list[str]:
    """Return a line for each distinct coding, naming its variables if there are several."""
    groups: dict[tuple[str, Labels], list[str]] = {}
    codings = zip(coding.kinds.values(), coding.levels, strict=True)
    for name, own in zip(shortened(coding.variables).values(), codings, strict=True):
        groups.setdefault(own, []).append(name)
    usual = max(groups, key=lambda own: len(groups[own]))
    low = "-1" if scale == "spins" else "0"
    lines = []
    for own in sorted(groups, key=lambda own: own == usual):
        kind, levels = own
        line = f"{low} = {levels[0] or '(not seen)'}, 1 = {levels[1] or '(not seen)'}"
        if kind != "binary":
            short = shortened(list(map(str, levels)), _LABEL_LENGTH).values()
            line = f"{kind} ({(' < ' if kind == 'ordinal' else ', ').join(short)})"
        names = listed(groups[own], len(coding.variables) if every else _NAMES_A_CODING)
        if own == usual and len(groups[own]) > _NAMES_OF_THE_USUAL:
            names = "the other variables"
        if levels not in (_PLAIN_LEVELS, (low, "1")) or not coding.scales.is_binary:
            lines.append(printable(f"{line} for {names}" if len(groups) > 1 else line))
    return lines if every else _capped(lines, _CODINGS, "codings")


def _capped(lines: list[str], most: int, plural: str) -> list[str]:
    """Return at `most` so many lines, of which the last counts any that are left out."""
    if len(lines) <= most:
        return lines
    shown = lines[: most - 1]
    return [*shown, Note("left-out", terms=[f"{len(lines) - len(shown):,} more {plural}"])]
