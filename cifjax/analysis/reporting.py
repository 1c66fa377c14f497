"""`report`: from a file to all that a results section needs."""

from collections.abc import Sequence
from typing import cast

from cifjax._interpreter import interpreting
from cifjax._kernel import Keywords
from cifjax.analysis.findings import (
    Asked,
    Out,
    as_call,
    as_names,
    compared,
    findings_of,
    require_output,
    source_of,
)
from cifjax.analysis.fitting import fit
from cifjax.data.columns import matches
from cifjax.data.options import Source
from cifjax.estimators.methods import Method
from cifjax.estimators.registry import estimator_for
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.results.comparison import Comparison
from cifjax.results.origin import as_arguments
from cifjax.results.report.page import Findings
from cifjax.results.roles import Communities
from cifjax.results.scales import Scale, check_scale


@waiting("the report")
@interpreting()
def report(
    data: Source,
    method: Method = "auto",
    order: int = 2,
    *,
    out: Out = None,
    by: str | None = None,
    paired: str | None = None,
    between: str | None = None,
    communities: Communities = None,
    power: Sequence[int] | None = None,
    replicate: "Source | None" = None,
    scale: Scale = "bits",
    **options: object,
) -> Findings:
    """Return a fit with its roles, its checks and its information by order, as one page in `out`.

    `by` is a column of groups to `compare`, and `paired` that of people who are in several. Neither
    is a variable of the fit, in which each group has its own base rates. `between` is as in
    `compare`, and `communities` as in `nodes`. `power` lists sizes to plan for, and `replicate` is
    a table of new rows. All other options are `fit`'s, such as `bootstrap`.
    """
    check_scale(scale)
    if options.get("model") is not None:
        raise ValueError("a report is of a network of terms, and takes no model. Use fit.")
    require_output(out, data)
    given = {"data": data, "method": method, "order": order, "out": out, "by": by}
    grouping = {"paired": paired, "between": between}
    given |= grouping | {"communities": communities, "power": power, "replicate": replicate}
    command = as_call("cj.report", as_arguments(given | {"scale": scale} | options))
    settings: Keywords = dict(options)
    comparison = None
    if by is not None:
        comparison = compared(data, by, settings | grouping)
        settings = _within_groups(settings, by, paired, method, comparison)
        if between is not None:
            settings = _within_groups(settings, between, paired, method, comparison)
    elif paired is not None or between is not None:
        raise ValueError(Note("paired-without-groups"))
    result = fit(data, method, order, **settings)
    left_out = {name: options.get(name) for name in ("drop", "columns")}
    dataset = result._data(None, {})
    asked = Asked(
        command, scale, out, source_of(data, dataset), left_out, communities, power, replicate
    )
    return findings_of(result, result.bootstrap, dataset, comparison, asked)


def _within_groups(
    settings: Keywords, by: str, paired: str | None, method: Method, comparison: Comparison
) -> Keywords:
    """Return the settings of the fit to all groups. A person's rows are then a cluster.

    If the groups' sums have different edges, only the rows that reach all of those are alike.
    """
    changed = dict(settings)
    units = {"hidden": settings["hidden"]} if settings.get("hidden") is not None else {}
    designs = () if settings.get("tree") else estimator_for(method, units).designs
    for note in comparison.notes:
        if isinstance(note, Note) and note.kind == "selected-groups" and "sum_at_least" in designs:
            edges = list(map(int, cast(list[str], note.fields["least"])))
            if min(edges) < max(edges) or method != "auto":
                changed["sum_at_least"] = max(edges)
    options = ("covariates", "categorical", "moderators")
    adjusted = [name for option in options for name in as_names(settings.get(option))]
    if not matches(adjusted, by):
        option = "categorical" if "covariates" in designs else "drop"
        changed[option] = [*as_names(settings.get(option)), by]
    if paired is not None:
        changed["cluster"] = paired
    return changed
