"""The paragraph on methods, and the works that it cites."""

import collections
import itertools
import math
import string
from collections.abc import Iterator

from cifjax.notes import Note, kind_of
from cifjax.notes.note import filled
from cifjax.notes.text import counted
from cifjax.results import roles
from cifjax.results.fitted import Fitted
from cifjax.results.report.content import Content
from cifjax.results.scales import interval_errors

# A sentence cites a work by its key in braces. Each has its short and its full form.
_WORKS = {
    "besag": (
        "Besag 1975",
        "Besag, J. (1975). Statistical analysis of non-lattice data. The Statistician, "
        "24, 179–195.",
    ),
    "bh": (
        "Benjamini and Hochberg 1995",
        "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate. "
        "Journal of the Royal Statistical Society B, 57, 289–300.",
    ),
    "bishop": (
        "Bishop, Fienberg and Holland 1975",
        "Bishop, Y. M. M., Fienberg, S. E. and Holland, P. W. (1975). Discrete Multivariate "
        "Analysis. MIT Press.",
    ),
    "blondel": (
        "Blondel et al. 2008",
        "Blondel, V. D., Guillaume, J.-L., Lambiotte, R. and Lefebvre, E. (2008). Fast "
        "unfolding of communities in large networks. Journal of Statistical Mechanics, P10008.",
    ),
    "epskamp": (
        "Epskamp, Borsboom and Fried 2018",
        "Epskamp, S., Borsboom, D. and Fried, E. I. (2018). Estimating psychological networks and "
        "their accuracy: a tutorial paper. Behavior Research Methods, 50, 195–212.",
    ),
    "hinton": (
        "Hinton 2002",
        "Hinton, G. E. (2002). Training products of experts by minimizing contrastive divergence. "
        "Neural Computation, 14, 1771–1800.",
    ),
    "holm": (
        "Holm 1979",
        "Holm, S. (1979). A simple sequentially rejective multiple test procedure. Scandinavian "
        "Journal of Statistics, 6, 65–70.",
    ),
    "jones": (
        "Jones, Ma and McNally 2021",
        "Jones, P. J., Ma, R. and McNally, R. J. (2021). Bridge centrality: a network approach "
        "to understanding comorbidity. Multivariate Behavioral Research, 56, 353–367.",
    ),
    "kamada": (
        "Kamada and Kawai 1989",
        "Kamada, T. and Kawai, S. (1989). An algorithm for drawing general undirected graphs. "
        "Information Processing Letters, 31, 7–15.",
    ),
    "marsman": (
        "Marsman, van den Bergh and Haslbeck 2025",
        "Marsman, M., van den Bergh, D. and Haslbeck, J. M. B. (2025). Bayesian analysis of the "
        "ordinal Markov random field. Psychometrika, 90, 146–182.",
    ),
    "minka": (
        "Minka 2001",
        "Minka, T. P. (2001). Expectation propagation for approximate Bayesian inference. "
        "Uncertainty in Artificial Intelligence, 17, 362–369.",
    ),
    "rubin": (
        "Rubin 1976",
        "Rubin, D. B. (1976). Inference and missing data. Biometrika, 63, 581–592.",
    ),
    "schneidman": (
        "Schneidman et al. 2003",
        "Schneidman, E., Still, S., Berry, M. J. and Bialek, W. (2003). Network information and "
        "connected correlations. Physical Review Letters, 91, 238701.",
    ),
    "schuirmann": (
        "Schuirmann 1987",
        "Schuirmann, D. J. (1987). A comparison of the two one-sided tests procedure and the power "
        "approach for assessing the equivalence of average bioavailability. Journal of "
        "Pharmacokinetics and Biopharmaceutics, 15, 657–680.",
    ),
    "stephens": (
        "Stephens 2017",
        "Stephens, M. (2017). False discovery rates: a new deal. Biostatistics, 18, 275–294.",
    ),
}
_ESTIMATES = {
    "auto": (
        "the posterior under a spike-and-slab prior that was learned from the data, by expectation "
        "propagation ({minka})"
    ),
    "ml": "maximum likelihood",
    "ridge": "the likelihood under a Gaussian penalty",
    "wald": "maximum likelihood, after Wald tests had chosen the terms",
    "cif": "maximum likelihood, on the terms with the most Fisher information",
    "pseudo": "maximum pseudo-likelihood ({besag})",
    "cd": "contrastive divergence ({hinton})",
    "pcd": "persistent contrastive divergence ({hinton})",
    "cd-cif": "contrastive divergence ({hinton}), on the terms with the most Fisher information",
}
_STATUSES = {
    "boundary": "The maximum lay on the boundary, so some terms have no finite estimate.",
    "not-converged": "The estimation did not converge, and its results should not be relied on.",
}
_SELECTIONS = {
    "signs": (
        "Interactions were selected so that at most {rate} of them are expected to be absent or of "
        "the wrong sign ({stephens}). Their intervals are the posterior mean ± {errors} standard "
        "deviations."
    ),
    "tests": (
        "Interactions were selected by Wald tests at a false discovery rate of {rate} ({bh}). "
        "Their 95% intervals are Wald's, of ± {errors} standard errors."
    ),
    "none": "The method gives no errors, so no interaction was selected.",
}
_KINDS = {
    "ordinal": (
        "An ordinal variable had a threshold for each level, and its couplings were linear in its "
        "ranks ({marsman})."
    ),
    "nominal": "A nominal variable's pairs had a coupling for each level, and were tested whole.",
}
_PLAIN_TEST = "the likelihood ratio and its χ² distribution"
# How a comparison's p-value was found, by the kind of its note.
_TESTS = {
    "flipped-clusters": "a score test that gives random signs to independent units",
    "clearest-pair": "the clearest pair's Wald test with Holm's correction",
    "score-test": "a score test with resampled group labels",
    "few-rows": "the likelihood ratio with a resampled Bartlett correction",
    "small-groups": "a score test that is conditional on each group's margins",
}
# What the reader left out or changed, by the kind of its note.
_READING = {
    "empty-rows": "We excluded {rows:count row} with no value.",
    "weightless-rows": "We excluded {rows:count row} of weight 0.",
    "dropped-rows": "We excluded {rows:count row} with missing cells.",
    "emptiest-rows": "We excluded {rows:count row} with more than {most} missing cells.",
    "unclustered-rows": "We excluded {rows:count row} with no cluster.",
    "rows-without-covariates": "We excluded {rows:count row} with a missing covariate.",
    "rows-without-past": "We excluded {rows:count row} at the start of a series, for lack of lags.",
    "low-rows": "We excluded {rows:count row} whose sum was below the least one.",
    "ungrouped-rows": "The comparison excluded {rows:count row} with no group or no value.",
    "dropped-columns": "We left out {names:names 30}.",
    "chosen-columns": "We used only {names:names 30}.",
    "set-aside": "We left out {names:names 30}, which are no items.",
    "empty-columns": "We left out the empty columns {names:names 30}.",
    "not-binary": "We left out {names:names 30}, which are not binary.",
    "identifiers": "We left out the identifiers {names:names 30}.",
    "non-answers": "We took {cells:count cell} with the values {values:names 8} as missing.",
    "blank-is-no": "An empty cell counted as no in {names:names 8}.",
    "merged-events": "We merged {events:count event} into one row for each {name:quoted}.",
    "taken-as-selected": (
        "The fit was conditional on a sum of at least {least}, which nearly all rows had."
    ),
    "weights": "Rows had sampling weights, and any errors allow for those.",
}


class Methods:
    """A report's `paragraph`, and its `references` in alphabetical order."""

    def __init__(self, report: Content) -> None:
        self._cited: set[str] = set()
        versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
        parts = (self._of_the_data(report), self._of_the_fit(report.fit), self._of_the_rest(report))
        self.paragraph = " ".join([*itertools.chain(*parts), f"The software was {versions}."])
        self.references = sorted(_WORKS[key][1] for key in self._cited)

    def _citing(self, sentence: str, **fields: str) -> str:
        self._cited |= {key for _, key, *_ in string.Formatter().parse(sentence) if key in _WORKS}
        return sentence.format(**fields, **{key: short for key, (short, _) in _WORKS.items()})

    def _of_the_data(self, report: Content) -> Iterator[str]:
        fit = report.fit
        compared = () if report.comparison is None else report.comparison.notes
        ungrouped = (note for note in compared if kind_of(note) == "ungrouped-rows")
        for note in dict.fromkeys([*report.reading, *fit.notes, *ungrouped]):
            if isinstance(note, Note) and note.kind in _READING:
                yield filled(_READING[note.kind], note.fields)
        if cut := sum(threshold is not None for threshold in fit.coding.thresholds):
            yield f"We made {counted(cut, 'variable')} binary by cutting at a threshold."
        if gaps := report.variables["missing"].sum():
            sentence = (
                "Incomplete rows were kept, and their {gaps} taken to be missing at random "
                "({rubin})."
            )
            yield self._citing(sentence, gaps=counted(gaps, "empty cell"))

    def _of_the_fit(self, fit: Fitted) -> Iterator[str]:
        order = fit.terms.order
        binary = fit.terms.levels.is_binary
        models = {1: "an independent model", 2: f"a pairwise log-linear {'(Ising) ' * binary}model"}
        model = models.get(order, f"a log-linear model of order {order}") + " ({bishop})"
        estimate = _ESTIMATES.get(fit.method, "the estimator {method}")
        if fit._units:
            model = f"a Boltzmann machine with {counted(len(fit._units), 'hidden unit')}"
            estimate = "the training of the method {method}"
        kinds = collections.Counter(fit.kinds.values())
        variables = " and ".join(
            counted(count, f"{kind} variable") for kind, count in kinds.items()
        )
        size = f"{counted(fit.rows, 'row')} of {variables}" + ", coded 0 and 1" * binary
        yield self._citing(f"We fitted {model} to {size}, by {estimate}.", method=fit.method)
        if fit.engine == "exact":
            yield "The likelihood was summed exactly over all states."
        elif fit.method == "auto" and not fit._units:
            chained = fit._of_kinds(["chained"])
            means = (
                "measured by Markov chains"
                if chained
                else "approximated by the pseudo-likelihood ({besag})"
            )
            yield self._citing(f"The likelihood was {means}.")
        yield from [_STATUSES[fit.status]] if fit.status in _STATUSES else []
        yield from (self._citing(_KINDS[kind]) for kind in kinds if kind in _KINDS)
        if design := fit.plan.phrases():
            yield f"The fit allowed for the study's design: {'; '.join(design)}."
        if order > 1:
            errors = f"{float(interval_errors(fit.stderr_df)):.2f}"
            basis = fit._selection.basis
            yield self._citing(_SELECTIONS[basis], rate=f"{100 * fit.fdr:g}%", errors=errors)
            if basis != "none":
                sentence = (
                    "Another was called negligible if equivalence tests at that rate put "
                    "its log odds ratio{step} within ±{bound} ({schuirmann})."
                )
                step = ", for steps of two standard deviations in ranks," * ("ordinal" in kinds)
                yield self._citing(sentence, step=step, bound=f"{fit.negligible:g}")
        if fit.plan.moderation.columns:
            curves = "Curves were sums of cosines whose sizes were learned from the data. "
            yield curves * bool(fit.plan.moderation.waves) + (
                "That no coupling changes was tested by a score test with random signs, and the "
                "network is that at the column's mean."
            )

    def _of_the_rest(self, report: Content) -> Iterator[str]:
        if report.checks is not None:
            some = "some-triples" in map(kind_of, report.checks.notes)
            yield (
                "The model's fit was judged by the clearest miss among the rows' sums, pairs and "
                f"{'a random sample of the ' * some}triples, and any test of the next order, with "
                "Bonferroni's correction."
            )
        if report.nodes is not None:
            found = "were found by Louvain's method ({blondel})"
            yield self._citing(
                "A variable's strength and expected influence are the absolute and the signed sum "
                "of its pairs in the network, and its bridge strength is that to other communities "
                "({jones}). Communities " + ("were given" if report._communities else found) + ". "
                f"Predictability was measured by {roles.FOLDS}-fold cross-validation."
            )
        yield self._citing("The network was laid out by spring forces ({kamada}).")
        if report.ranks is not None:
            yield (
                f"The stability of ranks was measured in {report.ranks.refits:,} bootstrap refits."
            )
        if report._bootstrap is not None:
            yield self._citing(
                "Only the bootstrap columns and the roles have percentile intervals, of "
                f"{len(report._bootstrap.estimates):,} resamples. The correlation-stability "
                "coefficient came from dropping rows ({epskamp})."
            )
        if report.targets is not None:
            yield "Targets were ranked by the model's conditional means, with the delta method."
        if report.decomposition is not None:
            yield self._citing(
                "The information of each order is the gain in log-likelihood from adding its terms "
                "({schneidman}), less its bias."
            )
        if (comparison := report.comparison) is not None:
            kinds = set(map(kind_of, comparison.notes))
            yield self._citing(
                "The groups of {by} were tested for equal {what}, each having its own "
                "main effects. "
                "The p-value is from {test}, and the pairs' own tests were adjusted ({holm}).",
                by=comparison.by,
                what="changes in the couplings" if comparison.change else "couplings",
                test=next((test for kind, test in _TESTS.items() if kind in kinds), _PLAIN_TEST),
            )
            if not math.isnan(comparison.strength_p_value):
                yield "A group's global strength sums the sizes of all its unshrunk couplings."
        if report.power is not None:
            yield f"Power was found from {report.power.runs:,} simulated studies of each size."
        if report.replication is not None:
            yield "New rows were fitted alike, and their couplings compared by Wald tests."
