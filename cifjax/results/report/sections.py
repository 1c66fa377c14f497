"""Each section of the page, from a report's content."""

import functools
from collections.abc import Iterator

import numpy as np

from cifjax.notes import kind_of
from cifjax.notes.text import shortened
from cifjax.results import rendering, tables
from cifjax.results.checks import PANELS, draw_checks
from cifjax.results.comparison import Comparison
from cifjax.results.drawing.network import EDGES, Network, title_of
from cifjax.results.report.content import UNITS, Content
from cifjax.results.report.parts import Figure, Section, Table
from cifjax.results.result import Result
from cifjax.results.roles import Roles
from cifjax.results.selection import SIGNIFICANCE

# So many groups' networks are drawn.
_DRAWN_GROUPS = 6
_PANEL_INCHES = (4.2, 3.5)
# The page has whole tables, or its verdict, in place of these lines of a summary.
SAID_ELSEWHERE = ("coding", "left out", "effects", "misses", "moderation", "curves", "varying")


def network_figure(report: Content, network: Network) -> Figure:
    """Return the fit's network, with each pair's number as its table has it."""
    fit = report.fit
    described = fit.descriptions
    tips = {}
    for place in network.edges(EDGES).tolist():
        names = " and ".join(fit.term_names[place])
        ends = " ".join(map(str, fit.terms[place]))
        tips[f"edge-{place}"] = (f"{names}: {report._size_of(place)}", ends)
    for variable in network.shown.tolist():
        name = fit.variables[variable]
        tip = f"{name}: {described[name]}" if name in described else name
        tips[f"node-{variable}"] = tips[f"name-{variable}"] = (tip, str(variable))
    return Figure.of(
        "network", lambda ax: network.draw(ax, title_of(network)), network.inches, tips
    )


def sections(report: Content, network: Network, *, every_term: bool) -> Iterator[Section]:
    """Yield those that the report has, in order."""
    yield _terms(report, every_term)
    if report.comparison is not None:
        yield _groups(report, report.comparison, network)
    yield from _moderation(report)
    yield from _checks(report)
    yield from _roles(report)
    yield from _questions(report)
    facts = [fact for fact in report.fit._view(report.scale)[0] if fact[0] not in SAID_ELSEWHERE]
    table = Table.of("variables", report.variables)
    yield Section(
        "data",
        "Data",
        "What was read and fitted",
        facts=facts,
        tables=[table],
        notes=report.reading,
    )


def _terms(report: Content, every: bool) -> Section:
    fit = report.fit
    frame = report._terms
    main = frame["order"].to_numpy() == 1
    frame = frame.iloc[np.lexsort((-frame["clarity"], ~frame["selected"], main))]
    shown = frame["selected"] | (every or fit.terms.order == 1)
    if fit._selection.basis == "none":
        shown |= (frame["order"] > 1) & (frame["size"] > 0)
        frame = frame.drop(columns="verdict")
    unit = UNITS[report.scale]
    texts = [
        f"A pair's estimate is its {unit}, given the other variables. Low and high are "
        "its 95% interval."
    ]
    if "ordinal" in fit.kinds.values():
        texts.append("For an ordinal variable, that is for a step from one level to the next.")
    if fit.terms.order > 2 and report.scale != "spins":
        texts.append(
            "That holds where the other variables of any larger term are 0. A larger term says how "
            "it changes when they are 1."
        )
    columns = frame.drop(columns=["order", "confidence", "selected", "size", "clarity"])
    titles = {"estimate": "odds ratio"} if report.scale == "odds" else {}
    found = [Table.of("terms", columns, sizes=frame["size"], shown=shown, titles=titles)]
    if len(effects := fit.covariates(report.scale).query("selected")):
        effects = effects.drop(columns=["selected", "df"]).set_index("variable")
        found.append(Table.of("selected effects of covariates", effects, titles=titles))
    if fit._units:
        found.append(_as_summarised("hidden units", fit))
    return Section("terms", "Pairs", "The pairs", texts=[" ".join(texts)], tables=found)


def _groups(report: Content, comparison: Comparison, network: Network) -> Section:
    what = "changes" if comparison.change else "couplings"
    differing = comparison.pairs["adjusted_p_value"] < SIGNIFICANCE
    test = rendering.p_is(comparison.p_value)
    lead = f"There is no clear sign that the groups' {what} differ ({test})."
    if comparison.p_value < SIGNIFICANCE:
        lead = f"The groups' {what} differ ({test})."
    pairs = comparison.pairs["variables"][differing].nunique()
    lead += f" Pairs that differ on their own, after Holm's correction: {pairs:,}."
    count = len(comparison.groups)
    frame = comparison._labelled()
    own = np.zeros((count, len(network.weights)))
    places = {name: place for place, name in enumerate(report._terms.index)}
    for name, estimates, differs in zip(
        frame.index, frame.iloc[:, :count].to_numpy(), differing, strict=True
    ):
        place = places.get(name)
        if place is not None and (differs or report._terms["selected"].iloc[place]):
            own[:, place] = estimates
    terms = report.fit.terms
    own = [tables.one_a_term(terms, row) * (terms.sizes == 2) for row in own[:_DRAWN_GROUPS]]
    widest = float(np.nanmax(abs(np.array(own)), initial=0))
    figures = []
    for number, (label, weights) in enumerate(
        zip(shortened(list(frame.columns)).values(), own, strict=False)
    ):
        title = f"The change where {label}" if comparison.change else label
        draw = functools.partial(network._replace(weights=weights).draw, title=title, widest=widest)
        figures.append(Figure.of(f"network of group {number + 1}", draw, network.inches))
    difference = (
        "the second group's less the first's" if count == 2 else "the highest less the lowest"
    )
    text = (
        "Each group has its own unshrunk fit, in log odds ratios. Its picture has the pairs that "
        f"are selected in all rows together, or that differ. A difference is {difference}."
    )
    if comparison.change:
        text += " Here the groups are arms, and each number and line is an arm's change."
    frame = frame.sort_values("p_value", kind="stable")
    titles = {name: name for name in frame.columns[:count]}
    table = Table.of(f"{what} in each group", frame, sizes=abs(frame["difference"]), titles=titles)
    said = set(map(kind_of, report.reading))
    notes = [note for note in comparison.notes if kind_of(note) not in said]
    facts = [fact for fact in comparison._view()[0] if fact[0] != "shown"]
    title = "Do the groups interact differently?"
    return Section("groups", "Groups", title, lead, [text], facts, figures, [table], notes)


def _moderation(report: Content) -> Iterator[Section]:
    fit = report.fit
    if "moderators" in fit.plan.options:
        slopes = fit.moderation()
        frame = slopes.to_frame()
        frame = frame.iloc[np.argsort(-abs(frame["estimate"] / frame["stderr"]).to_numpy())]
        table = Table.of("slopes", frame, sizes=abs(frame["estimate"]), shown=frame["selected"])
        text = "A slope is the change in a log odds ratio for one unit. The network is at the mean."
        figure = Figure.of(
            "slopes", slopes.plot, (7, 1.5 + 0.2 * min(len(frame), rendering.SCREEN_ROWS))
        )
        title = "What changes the couplings?"
        yield Section(
            "moderation", "Moderation", title, f"{slopes._finding}.", [text], (), [figure], [table]
        )
    if "varying" in fit.plan.options:
        curves = fit.curves()
        frame = curves.terms.sort_values("confidence", ascending=False, kind="stable")
        table = Table.of("curves", frame, shown=frame["varies"])
        text = "A curve is a log odds ratio. The network has each one's mean over the rows."
        figure = Figure.of("curves", curves.plot)
        title = "Which couplings vary?"
        yield Section(
            "curves", "Curves", title, f"{curves._finding}.", [text], (), [figure], [table]
        )


def _checks(report: Content) -> Iterator[Section]:
    if (checks := report.checks) is not None:
        text = (
            "A right model is rejected in at most 5% of samples. The table has the clearest misses "
            "as shares of the rows, and each p allows for all that were looked at. The model's own "
            "terms were fitted, so the test is in the rest."
        )
        verdict = report.verdict
        figures = [
            Figure.of(
                f"check of {panel}", functools.partial(draw_checks, checks, panel), _PANEL_INCHES
            )
            for panel in PANELS
        ]
        found = [] if verdict.evidence is None else [Table.of("checks", verdict.evidence)]
        title = "Does the model fit?"
        yield Section(
            "checks", "Fit", title, verdict.sentence, [text], (), figures, found, checks.notes
        )
    if (orders := report.decomposition) is not None:
        text = (
            "This is how much of the dependence the pairs explain, and how much is left for larger "
            "sets. The corrected value subtracts what chance alone would show, and the "
            "shares are of that."
        )
        figures = [Figure.of("information by order", orders.plot, _PANEL_INCHES)]
        found = [_as_summarised("information by order", orders)]
        title = "Information by order"
        yield Section(
            "information",
            "Orders",
            title,
            "",
            [text],
            orders._view()[0],
            figures,
            found,
            orders.notes,
        )


def _roles(report: Content) -> Iterator[Section]:
    if (nodes := report.nodes) is None:
        return
    texts = [
        "Strength sums the sizes of a variable's pairs, expected influence sums them with their "
        "signs, and bridge strength is the part that goes to other communities. Accuracy is how "
        "often the other variables predict it in rows that the fit did not see. The gains are over "
        "its base rate alone, as a share of the rows and in nats."
    ]
    found = [Table.of("roles", nodes)]
    lead = ""
    if report.ranks is not None:
        lead = report.ranks.finding
        frame = report.ranks.to_frame()
        ends = dict.fromkeys(frame.columns[:3], int)
        titles = {"rank_low": "best in 90% of refits", "rank_high": "worst", "first": "share first"}
        found.append(Table.of("ranks by strength", frame.astype(ends), titles=titles))
    facts = []
    notes = [note for note in nodes.attrs.get("notes", ()) if note not in report.notes]
    if report._bootstrap is not None:
        stability = report._bootstrap.stability()
        facts = stability._view()[0]
        notes += stability.notes
        texts.append(
            "Stability is the largest share of the rows that can be dropped while the values keep "
            "a correlation of 0.7 with those of all rows. It should be 0.25, and better 0.5. It "
            "does not say that any one variable keeps its place."
        )
    figures = [Figure.of("strength", Roles(nodes, ()).plot, _bars(len(nodes)))]
    yield Section(
        "roles", "Roles", "Each variable's role", lead, texts, facts, figures, found, notes
    )


def _questions(report: Content) -> Iterator[Section]:
    parts = {
        ("targets", "Targets", "Which variable would be the best target?"): report.targets,
        ("power", "Power", "How many rows would a new study need?"): report.power,
        ("replication", "Replication", "Does the fit hold on new rows?"): report.replication,
    }
    for (key, short, title), result in parts.items():
        if result is not None:
            inches = (6, 4) if key == "power" else _bars(len(result))
            figures = [Figure.of(key, result.plot, inches)]
            notes = [note for note in result.notes if note not in report.notes]
            found = [Table.of(key, result.to_frame())]
            yield Section(key, short, title, "", (), result._view()[0], figures, found, notes)


def _bars(rows: int) -> tuple[float, float]:
    return 6.5, 1.6 + 0.2 * min(rows, rendering.SCREEN_ROWS)


def _as_summarised(name: str, result: Result) -> Table:
    import pandas as pd

    columns = result._view()[1]
    return Table.of(name, pd.DataFrame(columns).set_index(next(iter(columns))))
