"""The words of every note, and of every error that names an option, by kind.

A template is a format string, with these specifications beside Python's own:

| specification | gives |
|---|---|
| `count row`, `count row is/rows are` | a number with its noun |
| `quoted` | a user's name or value |
| `names 8` | the first 8 of a list of those, and how many more there are |
| `options` | a list of options |
| `join , ` | a list of texts or notes, joined by what follows the space |

Between backticks stands an option, for the dialect to spell: its `name`, one that is to be
`given=`, or a `setting="value"` or `setting={field}`. In `plot|check(data)`, what follows the bar
stands for the flag in Python.

Model files keep a note's kind and fields, so a kind keeps its meaning.
"""

_VALUES = (
    "column {name:quoted} has {count:,} different values ({values}), so it is not binary. "
    "Nor is it read as a scale, since "
)
_KEPT = "{chooser} kept {kept:,} of {interactions:,} interactions, and holds the others at zero."
_BOUNDARY = (
    "The data lie on the model's boundary: no finite estimate exists for {lost:,} of {terms:,} "
    "terms, which involve {names:names 12}."
)
_SHARES = "{observed:.{digits}%} of rows have "
_GIVEN = ", and the model gives {predicted:.{digits}%}"
_PREDICTED = " at 1" + _GIVEN

WORDING = {
    "text": "{text}",
    "lines": "{lines:join \n}",
    "bad-option": "`{option}` {complaint}",
    # Reading a table.
    "source": "The data are from {source}.",
    "title-lines": "The table starts on line {line}; what is above was skipped.",
    "numbered-header": "The first line numbers the columns. If it is data, pass `header=False`.",
    "no-header": "No header was found, so the columns are named x0 to x{last}.",
    "second-header": "Line {line} is a further header, and was skipped.",
    "set-aside": (
        "These columns are no items, and were left out: {names:names 30}. Any can still be a "
        "covariate or a group, or be named in `columns=`."
    ),
    "merged-events": (
        "Merged {events:count line} into {rows:count row}, one for each {name:quoted}."
    ),
    "no-event-no-row": (
        "Whoever had no event cannot appear in such a table, which would make the pairs look "
        "negative. So the fit is of rows given that they have at least one event. If nobody is "
        "lacking, pass `sum_at_least=0`."
    ),
    "shared-labels": (
        "The columns {names:names 4} have the same labels, and are read as nominal. If those are a "
        "scale, list them from the lowest in `level_order=`, which gives each pair one coupling."
    ),
    "row-names": "The unnamed first column holds row names, and was set aside.",
    "index-columns": (
        "The table's index holds {names:names 8}, which was left out. To use it, make it a column, "
        "as pandas' reset_index does."
    ),
    "sheet": "Read {name:quoted}, of the file's {tables} tables. `sheet=` picks another.",
    "non-answers": "Took {cells:count cell} for missing, by the values {values:names 8}.",
    "identifiers": (
        "These columns identify the rows, and were left out: {names:names 8}. To cut one, name it "
        "in `columns=`."
    ),
    "cut-identifiers": (
        "These columns were cut into variables, but could be identifiers: {names:names 8}. If so, "
        "pass `drop={names}`."
    ),
    "cut-constant": (
        "The cut leaves every value of these columns on one side: {names:names 8}. Only what is "
        "above a cut is coded 1. Try another `threshold`."
    ),
    "by-position": (
        "The table has no names, so it was matched by position, without the columns "
        "{names:names 8}."
    ),
    "perhaps-counts": (
        "Each row counts once. If column {name:quoted} says how often it occurred, pass "
        "`counts={name}`."
    ),
    "absent-column": "There is no column {name:quoted}, so the rows have no {role}.",
    "empty-columns": "These columns are empty, and were left out: {names:names 8}.",
    "not-binary": "These columns are not binary, and were left out: {names:names 50}.",
    "tick-boxes": (
        "These columns have one value, and gaps: {names:names 8}. Gaps count as unknown. If they "
        "mean no, as beside tick boxes, pass `blank_is_no=True`."
    ),
    "blank-is-no": "An empty cell is taken for no in these columns: {names:names 8}.",
    "cut-bits": "Column {name:quoted} holds only 0 and 1, but is cut at {cut:g}.",
    "wide-table": (
        "There are more columns than rows. If the rows are the variables, pass `transpose=True`."
    ),
    "empty-rows": "Left out {rows:count row} with no value.",
    "weightless-rows": "Left out {rows:count row} with weight 0.",
    "dropped-rows": "Left out {rows:count row} with missing cells.",
    "emptiest-rows": "Left out {rows:count row} with more than {most} missing cells.",
    "missing-cells": (
        "Used {rows:count incomplete row}, lacking {cells:count cell} in all, which are taken to "
        "be missing at random."
    ),
    # Errors in reading it.
    "unreadable": "cannot read {name}: {reason}.",
    "wrong-encoding": (
        "{name} is not {encoding} text. Save it as CSV in UTF-8, or pass its encoding, such as "
        '`encoding="cp1252"` or `encoding="utf-16"`.'
    ),
    "no-sheets": "it is a text, which has no `sheet`",
    "many-sheets": "it holds the tables {names:names 8}. Pick one with `sheet=`",
    "no-matlab-table": (
        "it holds no numeric array. Cell arrays and MATLAB's tables are not read: save those with "
        "writecell or writetable"
    ),
    "other-width": (
        "the table has no names and {columns:count column}, but the model's had {expected:,}, so "
        "they cannot be matched by position. Add a header, or pass `names=`."
    ),
    "not-a-number": (
        "column {name:quoted} needs numbers, but has {found}. If that means no answer, pass "
        "`na={value}`."
    ),
    "foreign-level": (
        "column {name:quoted} has {found}, but its levels are {levels}. If that means no answer, "
        "pass `na={value}`."
    ),
    "too-many-columns": (
        "its {columns:,} columns are past the limit of {most:,}. If its rows are the variables, "
        "pass `transpose=True`"
    ),
    "too-many-to-read": (
        "the table's {columns:,} columns are past the limit of {most:,} variables. Choose some "
        "with `columns=`, or if its rows are the variables, pass `transpose=True`"
    ),
    "names-for-rows": (
        "there are {names} names for {columns:,} columns. Perhaps you need `transpose=True`."
    ),
    "already-read": "a Dataset is already read: it takes only `columns`, `drop` and `missing`.",
    "advise-na": "If no answer is written as {values:names 8}, pass `na={values}`.",
    "no-scale": _VALUES + "they are neither labels nor whole numbers alone: see {found}.",
    "many-values": _VALUES + "one has up to {ranks} ranks or {labels} labels.",
    "like-lists": _VALUES + "its cells list answers. For a variable each, pass `split={name}`.",
    "many-answers": (
        "column {name:quoted} lists {answers:,} different answers, and needs 1 to {most:,}."
    ),
    "event-of-nobody": "every event needs its {name:quoted}, but there is {found}.",
    "beside-events": (
        "rows are here for having an event, which {names:names 8} cannot be. Pass those as "
        "`covariates=`, or if nobody is lacking, pass `sum_at_least=0`."
    ),
    "like-counts": _VALUES + "they look like counts of the rows.",
    "like-identifiers": _VALUES + "none of them occurs twice.",
    "gap-in-codes": _VALUES + "its numbers have a gap: see {found}.",
    "stray-value": _VALUES + "one value does not belong with the others: see {found}.",
    "advise-kind": (
        "To use each value as a level, pass `nominal={names}`; or `ordinal=`, if they are ranks."
    ),
    "no-order": (
        "the numbers in {names:names 8} may be only labels, since their links to the other "
        "variables show no order. If so, pass `nominal={names}`. If they are ranks, pass "
        "`ordinal={names}`. If one means no answer, pass it to `na=`."
    ),
    "needs-level-order": (
        "column {name:quoted} has the labels {levels:names 8}, whose order is not known. List them "
        "from the lowest in `level_order=`."
    ),
    "many-variable-levels": (
        "column {name:quoted} has {levels:,} levels, and a variable has at most {most}. Merge "
        "some, or cut it with `threshold=`."
    ),
    "nominal-swaps": (
        "{user} takes no nominal variable, since it swaps ranks between rows: {names:names 8}. "
        "Leave those out with `drop={names}`, or give their order with `level_order=`."
    ),
    "needs-binary": (
        "{user} takes only binary variables, since it goes by ones: {names:names 8} have more "
        "levels. Cut numbers in two with `threshold=`, or leave them out with `binary_only=True`."
    ),
    "advise-some-na": "If a value means no answer, pass it to `na=`.",
    "advise-covariates": "To adjust for {them}, pass `covariates={names}`.",
    "advise-amounts": (
        "If it counts how often each row occurred, pass `counts={name}`. If it holds sampling "
        "weights, pass `weights={name}`. Counts add rows and so narrow the errors, and weights do "
        "not."
    ),
    "codes-as-numbers": (
        "some values of {names:names 8} look like codes for no answer, which as numbers would make "
        "false pairs. If they are, pass `na={values}`. If every value is an answer, pass `na=[]`."
    ),
    "cross-table": (
        "this looks like a cross table of frequencies. Write a row for each combination of the "
        "variables, with its frequency in a column for `counts=`."
    ),
    "advise-drop": "To leave {them} out, pass `drop={names}`.",
    "advise-binary-only": "To leave {them} out, pass `binary_only=True`.",
    "advise-threshold": (
        'To cut numbers in two, pass `threshold=` with a number, or `threshold="median"`.'
    ),
    "in-test-data": "in the test data, {problem}",
    "needs-complete-rows": (
        "{user} cannot use incomplete rows, since {reason}. There are {rows:,}. Pass "
        '`missing="drop"` to leave them out. For a network of terms, the methods auto, ml, ridge, '
        "wald, cif and pseudo do use them."
    ),
    # The design of a study.
    "foreign-design": (
        "{user} takes no {options:options}, since {reason}. A fit by the method auto takes every "
        "design."
    ),
    "alike-labels": (
        "column {name:quoted} has the labels {texts:names 2}, which may be one number or two "
        "categories. Write them alike, or put a letter before them."
    ),
    "pooled-series": (
        "The fit is of all series together. If their base rates differ, that alone makes pairs and "
        "lags: pass `covariates={name}`, with a method that takes those."
    ),
    "series-covariates": (
        "Each value of {name:quoted} has base rates of its own, which hold all the effect of "
        "{names:names 3}. So that has no estimate."
    ),
    "short-series-fit": (
        "The base rates of {series:,} short series are conditioned away, by setting each row "
        "against others of its series. Those rates and the main effects have no errors, and "
        "likelihoods and probabilities are rougher than the interactions."
    ),
    "series-errors": (
        "Errors and the selection go by whole series, and a t distribution on {freedom:.3g} "
        "degrees of freedom."
    ),
    "short-series-refused": (
        "{user} takes no short series, since it would have to fit the base rates of each value "
        "of {name:quoted}."
    ),
    "single-rows": "no value of {name:quoted} has two different rows, so there is nothing to fit.",
    "many-swapped": (
        "a fit to short series takes at most {most:,} terms and effects, but there are "
        "{parameters:,}. Use fewer variables or lags, or name the `terms`."
    ),
    "too-many-zeros": (
        "The model does not fit: too many rows have no variable at 1, which makes every pair look "
        "positive. If those are no answers, pass `sum_at_least=1`."
    ),
    "absent-clusters": (
        "A resample lacks some clusters, so their own effects, and the main effects, have no "
        "useful intervals."
    ),
    "group-in-one-cluster": (
        "the group {label:quoted} has only one {name:quoted}, so the two cannot be told apart."
    ),
    "design-is-fixed": "the model fixes the study's design, so pass no option on that.",
    "already-designed": (
        "a Dataset that was read with a design cannot be read again. Pass the table itself."
    ),
    "unordered-covariate": (
        "The variables do not follow the numbers of the covariate {name:quoted}, so each of its "
        "values has an effect of its own."
    ),
    "written-quantity": (
        "the covariate {name:quoted} has {found}, which looks like a quantity or a date. Write it "
        "as plain numbers, such as days. To give each value an effect, pass `categorical={name}`."
    ),
    "na-or-name": (
        'column {name:quoted} has "NA" beside codes such as {other:quoted}. If it means no answer, '
        'pass `na={value}`. If it is a name, write it in another way, such as "N.A.".'
    ),
    "empty-design-column": "column {name:quoted} has no value in any row.",
    "effect-named-twice": (
        "a covariate and a lag or a level would both be named {name:quoted}. Rename that column."
    ),
    "many-levels": (
        "the covariate {name:quoted} has {levels:,} different labels, and the limit is {most}. If "
        "it identifies people or sites, pass it as `cluster={name}` alone."
    ),
    "many-effects": (
        "the covariates and lags give each variable {effects:,} effects, and the limit is {most:,}."
    ),
    "foreign-category": (
        "the covariate {name:quoted} has {found}, but its levels are {levels:names 8}."
    ),
    "constant-covariate": (
        "the covariate {name:quoted} has one value in all the rows that are used."
    ),
    "collinear-covariate": (
        "the covariates before {name:quoted} fix it, wholly or in part, so its effect cannot be "
        "told from theirs. Leave one of them out."
    ),
    "one-cluster": "the column {name:quoted} must have at least two clusters.",
    "counts-in-time": "a time series has a row for each moment, and so takes no `counts`.",
    "short-series": "a series in `time` needs at least {least} rows.",
    "sum-too-large": "`sum_at_least` must be less than the number of variables, {variables}.",
    "needs-covariate-columns": "this model needs each row's covariates, but {problem}",
    "needs-covariates": "this model needs a value for {names:names 8}, in `given=`.",
    "not-covariates": "this model has no covariate {names:names 8}.",
    "one-series": "There is no column {name:quoted}, so the rows are taken as one series.",
    "unclustered-rows": "Left out {rows:count row} with no cluster.",
    "rows-without-covariates": "Left out {rows:count row} with a covariate missing.",
    "rows-without-past": "Left out {rows:count row} at the start of a series, for lack of lags.",
    "low-rows": "Left out {rows:count row} whose sum is below the least one.",
    "unfilled-rows": (
        "{rows:count incomplete row is/incomplete rows are} left unfilled, for lack of a covariate "
        "or a lag, or of a way to reach the least sum."
    ),
    "too-many-given": (
        "a least sum ties all variables together, so an exact fit takes at most {most}, but there "
        "are {variables:,}. The methods auto and pseudo take more."
    ),
    "too-many-sums": (
        "an exact fit takes a sum for each distinct value of the covariates and each incomplete "
        "row. On {variables} variables the limit is {most:,}, and there are {sums:,}. Round the "
        "covariates, or use the method auto or pseudo."
    ),
    "too-many-parameters": (
        "an exact fit takes at most {most:,} terms and effects, but there are {parameters:,}. Use "
        "fewer covariates, or the method auto or pseudo."
    ),
    "no-refining": (
        "`refine` matches the moments of one pairwise distribution, and so takes no covariates, "
        "lags or larger terms."
    ),
    "unrefined": (
        "With covariates the approximate fit is not refined, so its likelihoods, "
        "probabilities and samples are rougher than its interactions."
    ),
    "cluster-errors": (
        "Errors and the selection allow for dependence within clusters, by a t distribution on "
        "{freedom:.3g} degrees of freedom. That widens errors, and removes no confounding, for "
        "which the cluster must be among the `covariates`."
    ),
    "serial-errors": (
        "Errors and the selection allow for autocorrelation, by a t distribution on {freedom:.3g} "
        "degrees of freedom."
    ),
    "lost-effects": (
        "{effects:count effect of a covariate has/effects of covariates have} no finite estimate, "
        'as when a variable is constant at one level. The method "auto" gives each one.'
    ),
    "some-effects": "{selected}; {hidden:,} are left out, see `all=True`",
    "population": (
        "The likelihood is that of rows with a sum of at least {least}. Samples and probabilities "
        "are of the whole population, which rests on the model's form where no row was seen."
    ),
    "taken-as-series": (
        "Rows resemble their neighbours (by {size:.2f} in {name:quoted}), so they are taken as a "
        "time series. To take them as independent, pass `no_time|time=False`."
    ),
    "autocorrelation": (
        "Rows resemble their neighbours: {columns:count column has/columns have} clear "
        "autocorrelation, up to {size:.2f} in {name:quoted}. Independent rows are assumed, so "
        "pairs may be selected falsely. For a time series, pass `time=True` or `lag=1`; for rows "
        "in groups, `cluster=`. If the table is only sorted, nothing is wrong."
    ),
    "truncated-sums": (
        "Next to no row has fewer than {least:count variable} at 1, which the model does not "
        "explain. If rows were included for their sum, the pairs are too negative: pass "
        "`sum_at_least={least}`."
    ),
    "taken-as-selected": (
        "Next to no row has fewer than {least:count variable} at 1, so rows are taken as included "
        "for their sum. To take them as unselected, pass `sum_at_least=0`."
    ),
    "edge-at-the-top": (
        "Next to no row has two variables at 0, so all pairs are very negative. If rows were "
        "included for their sum, they say nothing of the population's pairs."
    ),
    "many-series": (
        "this fits the base rates of at most {most} series, but {name:quoted} has {series:,}. To "
        "take them all together, pass `cluster={name}` alone."
    ),
    "selected-groups": (
        "The groups' sums have sharp lower edges, at {least:join , }, so rows are taken as "
        "included for their sum. To take them as unselected, pass `sum_at_least=0`."
    ),
    "dependent-checks": (
        "There is no column {name:quoted}, so the checks take the rows as independent, and their z "
        "may be too large."
    ),
    "few-units-to-resample": (
        "The clusters or blocks give only {freedom:.3g} degrees of freedom, so intervals by "
        "percentiles are too narrow. The fit's own errors allow for that."
    ),
    # Limits of size, trees and hidden units.
    "too-many-variables": (
        "an exact fit takes at most {most} variables, but there are {variables:,}. Choose some "
        "with `columns=`. Only fit takes more, by a method such as auto or pseudo."
    ),
    "too-many-states": (
        "an exact fit takes at most 2^{most} states, and this one is as long as one of 2^{bits}. "
        "Choose some variables with `columns=`, or use a method such as auto or pseudo."
    ),
    "too-wide": (
        "{work} takes at most {most} variables, but there are {variables:,}. Choose some with "
        "`columns=`."
    ),
    "too-wide-terms": (
        "an exact fit of these {terms:,} terms would take too long: a step takes a sum for every "
        "term, and at their width of {width} one sum needs {memory} of memory. Choose sparser "
        "terms, such as `tree=True`. For pairs, the methods auto and pseudo have no such limit."
    ),
    "too-many-pieces": (
        "the missing cells, of which up to {gaps} in one row are joined by terms, make an exact "
        "fit {times:.2g} times as dear as the limit. Leave out the emptiest rows with "
        "`most_missing=`. The methods auto and pseudo have no such limit for pairs."
    ),
    "tree": (
        "These {pairs:count pair is/pairs are} the tree that fits best (Chow and Liu 1968). The "
        "selection allows for that search, but the estimates of its weak pairs are too large."
    ),
    "hidden-and-terms": (
        "`hidden` units take no terms, `tree` or `order`, since they stand in for terms of every "
        "order."
    ),
    "valid-without-hidden": "`valid` rows choose among machines with hidden units. Pass `hidden=`.",
    "method-without-hidden": (
        "the method {method} takes no hidden units, since it needs a unique estimate of each term, "
        "and units have none. Use {methods:names 8}."
    ),
    "few-rows-for-hidden": (
        "hidden units are chosen by held-out rows, which takes at least {least} rows, or `valid=`."
    ),
    "too-many-listed": (
        "training hidden units by the exact likelihood takes a layer of at most {most} units, "
        'which with pairs must be the visible one. Pass fewer as `hidden=`, or `method="pcd"`.'
    ),
    "hidden-units": (
        "Hidden units are not unique: another seed can give other units that fit as well. They "
        "have no errors. Each term's estimate is the interaction that the whole machine has where "
        "all other variables are 0, and it has interactions of every higher order too."
    ),
    "hidden-recipe": (
        "Of {trials:count machine/machines}, {rows:,} held-out rows chose a shrinkage of "
        "{shrinkage:.2g} and {steps:,} steps, at {score:.3f} nats a row."
    ),
    "no-hidden-units": (
        "No hidden units are kept, since none predicted clearly better. On {rows:,} held-out rows "
        "the pairwise model has {pairwise:.3f} nats a row, and the best of "
        "{trials:count machine/machines} with them has {score:.3f}."
    ),
    "unjudged-hidden": (
        "No machine had a held-out likelihood that could be trusted, so this one was not chosen, "
        "and may be poor. Try fewer `hidden` units, or none."
    ),
    "hurried-hidden": "The `time_limit` cut the training short.",
    "without-hidden": "this model has no hidden units. Fit it with `hidden=`.",
    "not-for-hidden": "{verb} has no meaning for hidden units, which {reason}.",
    "in-valid-data": "in the validation data, {problem}",
    "terms-as-path": "`terms` names a file. To read it, pass it as a pathlib.Path.",
    "tree-and-terms": "`tree=True` chooses the pairs, so it takes no terms and no other `order`.",
    "terms-header": "Line {line} of {name} names no variable, and was taken for a header.",
    "too-many-gaps": (
        "a row with m missing cells costs 2^m, and these rows, with up to {gaps}, are past the "
        "limit of {most:,} in all. Pass `most_missing={affordable}` to leave out the emptiest, or "
        '`missing="drop"`. The methods auto and pseudo have no such limit for pairs.'
    ),
    "run-too-large": (
        "one run of {rows:,} rows of {variables} variables needs about {needed:.3g} GB of memory, "
        "and the budget is {budget:.3g} GB. Lower variables or sample_sizes, or raise `memory_gb`."
    ),
    # The methods.
    "foreign-options": "the method {method} takes no option {options:options}.",
    "newton-options": "ml takes no option `{option}`, unless `optimizer` is sgd or adam.",
    "cif-options": "CIF takes only one of `alpha`, `ratio` and `cutoff`.",
    "diverged": "training diverged. Try a smaller `learning_rate`.",
    "newton-failed": "Newton's method did not converge. Try fewer variables or a lower order.",
    "saddle-point": "The fit stopped at a saddle point. Try the method auto.",
    "no-minimum": (
        "Newton's method found no minimum of the loss, so there is no estimate. The loss may fall "
        "without end, be NaN or infinite, have a kink, or have only a saddle point. It must also "
        "have two derivatives at the start, where all interactions are zero."
    ),
    "loss-errors": "Standard errors are the loss's sandwich.",
    "tiny-cell": "A cell with under {share:g} of the rows cannot be told from an empty one.",
    "refitted": _KEPT + " The standard errors ignore that choice.",
    "masked": _KEPT,
    "no-errors": (
        'This fit has no standard errors; the method "ml", with its own optimizer, gives them.'
    ),
    "unsettled": (
        "After {steps:count step} a moment is still {gap:.2g} standard errors from the data's. "
        "Try more `steps`, or another `learning_rate`."
    ),
    "pseudo-failed": "Newton's method did not converge on the pseudo-likelihood. Try a `penalty`.",
    "joint-errors": "Standard errors are the pseudo-likelihood's sandwich.",
    "node-wise-errors": (
        "Standard errors come from each variable's own sandwich, and err on the wide side."
    ),
    "leverage-errors": (
        "With so few rows for each variable, the errors are widened by each row's leverage. "
        'Without a penalty the estimates tend to be too large; the method "auto" suits such data '
        "better."
    ),
    "approximate": (
        "The fit is approximate: its confidences and errors come from the pseudo-likelihood."
    ),
    "mirrored": (
        "Where two columns are each other's opposite, the rarer one carries their interactions "
        "with the rest, and the other's are held at zero."
    ),
    "drawn-cells": (
        "Missing cells were drawn from the model, several times each. A term's error allows for "
        "the rows in which its variables were not observed."
    ),
    "refined": (
        "After {steps:count step} of likelihood refinement, {close:.1%} of the means and pair "
        "moments are within {errors} standard errors of the data's (root mean square {gap:.2g}, "
        "by {draws:,} draws)."
    ),
    "held-down": (
        "To come closer to the data's moments, a pairwise model would need a mode far from the "
        "data. The fit holds that down, so it understates how often many rare values come together."
    ),
    "out-of-time": "The fit stopped at its `time_limit`. This is the best model that it had found.",
    "short-time-limit": (
        "This fit may run past its `time_limit`. Compiling cannot be stopped, and the first fit of "
        "a size compiles for some {seconds} seconds."
    ),
    "unhurried": "An exact fit cannot be stopped, so this one ran past its `time_limit`.",
    "exact-time-limit": (
        'an exact fit cannot be stopped. Pass `engine="approximate"` with a `time_limit`.'
    ),
    "hurried-errors": (
        "The `time_limit` came before the errors and confidences had settled, so they are rough, "
        "and the selection's error rate may not hold."
    ),
    "refinement-stopped": (
        "Refinement stopped at its limit of work. `refine=False` gives the unrefined estimate."
    ),
    # What a fit leaves undetermined.
    "empty-cells": _BOUNDARY + " For example, no row has {causes:join ; or }.",
    "full-margins": (
        _BOUNDARY + " No margin has an empty cell, but some patterns are absent together."
    ),
    "undetermined": (
        "This method fixes no finite estimate for {lost:,} of {terms:,} terms, which involve "
        "{names:names 12}."
    ),
    "try-auto": 'The method "auto" gives every term a finite estimate.',
    "not-nested": (
        "the first fit has a term or a covariate that the second lacks. Give the smaller model "
        "first. For models that are not nested, compare their aic or bic."
    ),
    "nested-unfit": (
        "a test of nested models takes no hidden units, sum terms or curves, and no terms that the "
        "data chose, as those of a tree are."
    ),
    "nested-boundary": "Some terms have no finite estimate, so the table is too sparse for χ².",
    "nested-by-signs": "The p-value is that of a score test, by random signs of the {units}.",
    "nominal-df": "The degrees of freedom are nominal, and overstated on the boundary.",
    "unseen-blocks": (
        "No row observes more than one of these blocks: {blocks}. Whatever the model says between "
        "blocks is arbitrary, even in sign and however confident. Fit each block on its own, with "
        "`columns=`."
    ),
    "unseen-pairs": (
        "No row observes both variables of {pairs:count pair}, such as {first:quoted} and "
        "{second:quoted}. What the model says of those, confidences too, rests on its form and not "
        "on direct evidence."
    ),
    "across-blocks": (
        "no row observes more than one of these blocks, so the data cannot tell how they go "
        "together: {blocks}."
    ),
    # Unseen blocks or pairs, from a model file of version 1.
    "unseen": "{text}",
    "one-hot": (
        "In {sets:count set} of columns, such as {names:names 8}, no row has more than one at 1, "
        "as with the answers to one question. The pairs within a set show only that, so they are "
        "never selected."
    ),
    "exclusive-pairs": "These pairs exclude each other, as no row has both at 1: {names:names 8}.",
    "full-one-hot": (
        "In {sets:count such set}, every row has exactly one at 1. The data then determine only "
        "the differences between the terms of a set's columns. To measure each against the "
        "commonest answer, pass `drop={names}`."
    ),
    "weights": "With these weights, the rows are worth {size:,.1f} equal ones.",
    "of-test-data": "Test data: {note}",
    "test-undetermined": "The test likelihood depends on terms that have no estimate.",
    "test-impossible": "Some test rows are impossible under this fit, so their likelihood is 0.",
    # How well the model fits.
    "unmatched-moments": (
        "The model's moments are {gap:.1f} standard errors from the data's (root mean square), so "
        "its probabilities and samples are off. `plot|The result's check(data)` shows where."
    ),
    "unmeasured-moments": (
        "The model's moments cannot be measured, since its chains do not agree. Their draws are "
        "{gap:.1f} standard errors from the data's (root mean square)."
    ),
    "false-mode": (
        "The model has a false mode: about {share:.0%} of its probability is on states unlike any "
        "row, with some {ones:.0f} variables at 1 where rows have {usual:.1f}. Its interactions "
        "may still describe the data, but its likelihoods, probabilities and samples do not. The "
        'method "auto" avoids that, except with `refine=False`.'
    ),
    "missed-none": _SHARES + "no variable" + _PREDICTED,
    "missed-ones": _SHARES + "exactly {ones:count variable}" + _PREDICTED,
    "missed-term": _SHARES + "{names:names 3}" + _PREDICTED,
    "missed-sum": _SHARES + "ranks that sum to {ones}" + _GIVEN,
    "missed-cell": _SHARES + "{names:names 3}" + _GIVEN,
    "no-misses": "none that chance cannot explain",
    "unmeasured-misses": "unknown, since the model's chains do not agree",
    "left-out": "{terms:join , }; see `all=True`",
    "no-selection": (
        "No term has a standard error, so the fit selects nothing. to_frame() has every pair."
    ),
    # Scores, draws and probabilities.
    "boundary": "Some terms have no estimate. What rests on those terms is arbitrary.",
    "not-converged": "This model's fit did not converge.",
    "edited": (
        "The model file was changed after the fit, so log Z was summed again. Its likelihoods are "
        "dropped, and its errors and confidences are those of the old estimates."
    ),
    "stand-ins": (
        "Large values stand in for the terms with no estimate, so what is impossible under this "
        "fit has an arbitrary small probability in place of 0. Other probabilities, and the "
        "likelihood, may be arbitrary too."
    ),
    "impossible-rows": (
        "{rows:count row is/rows are} impossible under this fit, so the likelihood is 0."
    ),
    "annealed-psi": (
        "The log-likelihood is estimated: annealed importance sampling gives log Z, with an "
        "effective sample size of {effective:.0f} of {chains}."
    ),
    "annealed-gaps": (
        "The log-likelihood is estimated: annealed importance sampling gives the sums over many "
        "missing cells."
    ),
    "sides-agree": (
        "The scored rows get {forwards:.3f} nats a row by annealing to the model, and "
        "{backwards:.3f} by annealing back from {rows} of them. Those agree within {within:.1%}."
    ),
    "sides-differ": (
        "The scored rows get {forwards:.3f} nats a row by annealing to the model, but "
        "{backwards:.3f} by annealing back from {rows} of them. Those differ by more than "
        "{within:.1%}. The first tends to be too high, and the second too low."
    ),
    "doubted": "That estimate cannot be trusted: {doubt}.",
    "gibbs-draws": (
        "Draws come from {chains} Gibbs chains, {spacing:count sweep} apart (largest R-hat "
        "{r_hat:.3f})."
    ),
    "guided-draws": (
        "Draws come from {chains} Gibbs chains that also jump between modes, {spacing:count sweep} "
        "apart (largest R-hat {r_hat:.3f})."
    ),
    "tempered-draws": (
        "Draws come from {chains} chains at {levels} temperatures, {spacing:count sweep} apart "
        "(largest R-hat {r_hat:.3f}; the rarest swap is accepted {swaps:.0%} of the time)."
    ),
    "unmixed-draws": "{draws} The chains do not agree, so the draws cannot be trusted.",
    "approximate-completions": (
        "In {rows:count row}, too many cells are missing to try every completion. They are filled "
        "by {means}."
    ),
    "rough-probability": "This probability is an estimate: {value:.2g} ± {stderr:.2g}.",
    "some-triples": "The checks take {triples:,} of the triples, at random.",
    "completed-rows": "The checks draw the missing cells of {rows:count row} from the model.",
    "wrong-probabilities": (
        "this fit's probabilities are wrong. {reason} Fit by the method auto, or `refine=True`."
    ),
    "table-alone": (
        "Only the table's header and rows are given. The file's title lines, second header or "
        "other sheets are not."
    ),
    "counted-draws": (
        "draws need whole counts, in a column of the table. Otherwise pass `most_probable=True`."
    ),
    "no-checks": "The picture has no fit checks: {reason}",
    "drawn-moments": "Predicted moments and numbers of ones come from {draws:,} draws.",
    # Resampling, comparing, decomposing and coding.
    "constant-resamples": "In {hit:,} of {resamples:,} resamples a column was constant.",
    "boundary-resamples": "In {hit:,} of {resamples:,} resamples some term had no finite estimate.",
    "unsettled-resamples": "In {hit:,} of {resamples:,} resamples training had not converged.",
    "failed-resamples": "In {hit:,} of {resamples:,} resamples the fit failed.",
    "ungrouped-rows": "Left out {rows:count row} with no group, or nothing else.",
    "failed-permutations": "{failures} permutations failed to fit, and count as extreme.",
    "untested-pairs": "{lost} of the {pairs} pairs have no finite estimate in some group.",
    "fewer-df": (
        "Only {df} of the {pairs} differences can be tested, since a column is constant or "
        "unobserved in a group, or all groups lack a pattern. The degrees of freedom count those."
    ),
    "no-font": (
        "No installed font has the characters of {names:names 3}, so the picture shows boxes. "
        "Install one that has, such as a Noto font."
    ),
    "few-rows": (
        "The smallest group has {rows:.3g} rows for each term, and with so few plain χ² rejects "
        "too often. So the p-value sets G² against its mean in {draws} resamples under equal "
        "couplings, which is {mean:.3g}."
    ),
    "rare-cells": (
        "In some group, a pair of values is expected in few rows. So the p-value sets G² against "
        "the mean that it has with such counts, which is {mean:.4g}."
    ),
    "small-groups": (
        "The groups are too small for χ². So the p-value is from {draws:,} tables in which cells "
        "are swapped within each group, under equal couplings."
    ),
    "uncorrected": (
        "With so few rows for each pair, χ² cannot be trusted, and no resample had a fit."
    ),
    "flipped-clusters": (
        "The p-value allows for the design: it is from {flips:,} random signs of the scores of "
        "{clusters:,} {units}. G² and its plain χ² take the rows as equal and independent."
    ),
    "few-clusters": (
        "A group has so few clusters that the test has little power, and a rough level."
    ),
    "many-groups": (
        "column {name:quoted} has {groups:,} different values, and a comparison takes at most "
        "{most} groups."
    ),
    "group-codes": (
        "Some groups look like codes for no answer: {codes:names 8}. If so, pass `na={values}`."
    ),
    "repeated-pair": (
        "some {name:quoted} has several rows in one group. If that is meant, pass it as "
        "`cluster=` in place of `paired=`."
    ),
    "no-pairs": "no {name:quoted} is in more than one group, so nothing is `paired`.",
    "unmatched-pairs": (
        "{people:count person lacks/people lack} a row in some group. The rows that are there are "
        "used."
    ),
    "paired-and-cluster": "pass `cluster=` alone: it also covers the pairs within its clusters.",
    "dependent-permutations": (
        "`permutations` exchange equal, independent rows, and weights, broken counts, covariates, "
        "pairs, clusters and time leave none such; nor do rows that resemble their neighbours. "
        "Those are resampled anyway."
    ),
    "failed-order": "order {order} did not converge. Pass `order={lower}`.",
    "failed-samples": "Order {order}: {failures} samples failed, and count as extreme.",
    "flipped-orders": (
        "The p-values and corrections allow for the design, by random signs of the scores of "
        "{clusters:,} {units}."
    ),
    "lower-orders": (
        "With missing cells or covariates, only the orders up to {order} are measured, and not the "
        "whole."
    ),
    "sparse-table": (
        "An order with no p is too sparse for χ², and its correction is rough. Pass "
        "`bootstrap=199`."
    ),
    "bic-alone": (
        "The other codes range over whole tables of equal, complete rows from one distribution, so "
        "only BIC is given."
    ),
    "closed-codes": "Past {most:,} rows, only closed-form plug-in codes are given.",
    "no-third-order": "The third-order model is left out past {most} variables.",
    "boundary-codes": (
        "The data lie on the boundary of these models: {models:join , }. Their approximate lengths "
        "can be far off; the plug-in code is exact."
    ),
    "sampled-volumes": (
        "∫√det J is sampled, and may be too low by up to this many bits: {errors:join , }."
    ),
    # Many variables, and the families of users.
    "grown": (
        "Of the {triples:,} triples, {found:,} hold at least two selected pairs, and the model has "
        "the clearest {tried:,} of those. A triple that leaves no trace in the pairs is not found."
    ),
    "higher-pseudo": (
        "Terms beyond pairs are fitted by the pseudo-likelihood, with its sandwich for the errors. "
        "The model's moments are not matched to the data's."
    ),
    "no-family": "`model` must be a Flat, a Curved or another family of terms, but is a {kind}.",
    "method-without-family": (
        "a family is fitted by ml, cd, pcd, cd-cif, a Rule or Minimize, or by auto or pseudo with "
        "no option. The others shrink or select terms, and a family's parameters are not terms. An "
        "Estimator of your own needs no model: its solve may return Estimate(fitted_model)."
    ),
    "other-family": (
        "the model has {model:count variable}, and the data have {data:,}. They must be as many, "
        "with the same levels."
    ),
    "family-and-terms": (
        "a `model` has its own terms, so leave out `order`, `terms`, `tree` and `hidden`."
    ),
    "impossible-under-base": "the model's base measure rules out {rows:count row} of the data.",
    "family-failed": (
        "Newton's method found no minimum from the model's own parameters. Start from others."
    ),
    "family-boundary": (
        "Some parameters have no finite estimate, and their values stand in for a limit."
    ),
    "unidentified": (
        "The data do not identify {count:count parameter}, which can change together without "
        "changing the distribution. errors_of gives the errors of what they do identify."
    ),
    "family-not-saved": (
        "a model file never holds code, and this family is a function of yours. Save its "
        "parameters with equinox.tree_serialise_leaves(path, result.model)."
    ),
    "level-pseudo": (
        "The fit is by the pseudo-likelihood, with its sandwich for the errors. The model's "
        "moments are not matched to the data's."
    ),
    "cells-drawn-once": "Missing cells are drawn from the fit, and the errors widened for that.",
    "chained": (
        "The likelihood's slope and curvature were measured by Markov chains, in "
        "{rounds:count round}. Their noise is about {noise:.2f} of a standard error, and is part "
        "of the errors."
    ),
    "many-level-terms": (
        "with more than two levels, the approximate engine takes at most {most:,} parameters, and "
        "these are {terms:,}. Choose fewer variables with `columns=`, or name the terms with "
        "`terms=`."
    ),
    "cells-by-pairs": (
        "Missing cells are drawn from the fit of the pairs, which weakens larger terms a little."
    ),
    "many-higher-terms": (
        "beyond pairs, the approximate engine takes at most {most:,} terms, and these are at least "
        "{terms:,}. Choose at most 64 variables with `columns=`, or name the terms with `terms=`."
    ),
    "score-test": (
        "The test is a score test, and its p-value comes from {deals:,} deals of the labels under "
        "equal couplings, so it is at least {least:.2g}. Pairs are tested by the pseudo-likelihood."
    ),
    "clearest-pair": (
        "The test is that of the clearest difference, with Holm's correction. Each group is fitted "
        "on its own, by the pseudo-likelihood."
    ),
    "cells-under-null": "For that test, missing cells are drawn once, under equal couplings.",
    "no-overlap": (
        "with {variables} variables, these groups have too few rows that could as well be in "
        "another group, so their couplings cannot be compared. Choose fewer variables with "
        "`columns=`."
    ),
    "pairs-alone": "With so many variables only the second order is measured, and not the whole.",
    "short-of-maximum": (
        "The pairs are fitted approximately, under a weak penalty, so their plug-in information is "
        "a little low."
    ),
    "sparse-pairs": ("An order with no p has too few rows for χ², and its correction is rough."),
    "untested-order": (
        "At this size no test allows for the weights or the design, so there is no p."
    ),
    "failed-pairs": (
        "the pairwise fit did not converge, or its likelihood cannot be trusted. Choose fewer "
        "variables with `columns=`."
    ),
    "by-descent": (
        "Past {most} variables the minima are those that {source} descend to, so rare ones may be "
        "missed. A basin's size and probability count only those rows, and a barrier is an upper "
        "bound."
    ),
    # The roles of variables, and the report.
    "unplaced-rows": "The basins leave out {rows:count incomplete row}.",
    "usual-options": (
        "This saved fit holds no options, so predictability is that of {method} by default."
    ),
    "roles-of-all-pairs": "This fit selects nothing, so the network has all its pairs.",
    "roles-without-limits": "Pairs with no finite estimate are left out of the network.",
    "roles-of-pairs": (
        "The network has only the pairs, each where all other variables are 0. Predictability uses "
        "the larger terms too."
    ),
    "roles-with-covariates": "Predictability also uses the covariates, lags or least sum.",
    "roles-with-gaps": "Where another cell is missing, a prediction uses that variable's mean.",
    "failed-folds": "A fit to part of the rows failed, so predictability is unknown.",
    "troubled-folds": (
        "In {hit} of {folds} parts of the rows the fit was on the boundary or did not converge, so "
        "the information gained can be far too low."
    ),
    "few-subsamples": (
        "The stability rests on {each} subsamples at each size, and so is rough. Use at least 200 "
        "resamples."
    ),
    "dropped-columns": "These columns were left out on request: {names:names 30}.",
    "chosen-columns": "Only these columns were asked for: {names:names 30}.",
    "paired-without-groups": (
        "`paired` and `between` go with `by=`. For the fit alone, pass `cluster=`."
    ),
    "groups-from-a-stream": "with `by` the table is read twice, so it must be a file.",
    "few-resamples": (
        "With only {resamples} resamples, an interval runs from the lowest to the highest of them, "
        "and is too narrow. Use some hundreds."
    ),
    "ranks-unmeasured": (
        "Whether the variables keep their ranks was not measured, since refits would take long. "
        "To measure it, pass `bootstrap=100`."
    ),
    "omitted": "There is no {part}: {reason}",
    "codes-ignore-order": (
        "Rows resemble their neighbours, but these codes take them as independent, and so favour "
        "the larger models. With `lag=1`, each row is coded given the last."
    ),
    "pooled-groups": (
        "The network is of all groups together, so a difference in their base rates can show as "
        "pairs. To adjust for that, add `categorical={name}`."
    ),
    # The questions that follow a network.
    "moderated-series": (
        "`moderators` and `varying` take no series whose own base rates must be conditioned away, "
        "or that each have one value of the column. Pass `cluster={name}` without `time`: its "
        "errors allow for any dependence within a series."
    ),
    "no-curve": (
        "a curve needs numbers, in a column that is not among the `moderators` or `categorical`. "
        "{name:quoted} is not such a one."
    ),
    "curves-need-auto": (
        '{user} takes no `varying`, since a curve\'s smoothness is learned by the method "auto". '
        "For a straight line, pass the column as `moderators=`."
    ),
    "beyond-curve": "the curves are known where {name:quoted} is from {low:g} to {high:g}.",
    "nothing-to-moderate": "a model of order 1 has no coupling for `moderators` or `varying`.",
    "many-slopes": (
        "a fit with `moderators` or `varying` takes at most {most:,} terms, effects and "
        "slopes, but "
        "there are {terms:,}. Use fewer variables, or name the `terms`."
    ),
    "slope-pseudo": (
        "The fit is by the pseudo-likelihood, with its sandwich for the errors. Its likelihoods "
        "and probabilities are rougher than its couplings and slopes."
    ),
    "fitted-without": "this model was fitted without `{option}`.",
    "numeric-groups": (
        "Column {name:quoted} has {groups:,} different numbers. If it is a quantity, pass it to a "
        "fit as `moderators={name}`, or for curves as `varying={name}`."
    ),
    "conditional-answer": (
        "These are the model's means among rows with the held values. They are effects of an "
        "intervention only if the variables settle by influencing each other both ways, and no "
        "common cause is left out. Holding a mere consequence would change nothing."
    ),
    "usual-covariates": "Covariates and lags that are not set are at their means.",
    "included-answer": (
        "The means are among rows whose sum is at least {least}, as the data's are. There, a low "
        "variable makes the others high by inclusion alone. For the population that they "
        "were taken from, fit with `sum_at_least={least}`."
    ),
    "drawn-answer": "The means are estimated by draws, whose noise is part of the intervals.",
    "no-intervals": (
        "There are no intervals. They need a converged fit with standard errors, saved by this "
        "release if it has a design, and held values that are not too rare."
    ),
    "lacking-communities": "`communities` must name every variable, but lacks {names:names 8}.",
    "needs-errors": (
        "{user} needs what the data alone say of each coupling, with its error. This fit has none, "
        'because of its method or its boundary. Fit the rows again by "auto".'
    ),
    "nothing-to-find": "this fit selected no interaction, so a new study has none to find.",
    "power-truth": (
        "The truth is taken to be this fit's selected interactions, with the others at zero. Those "
        "tend to look larger than they are, so a small first study makes the plan hopeful."
    ),
    "power-design": (
        "A row counts as {efficiency:.0%} of a complete and independent one, as it did in the fit."
    ),
    "power-searched": "The size for the target was found by simulating further sizes.",
    "power-unreached": "No size up to {rows:,} rows reaches the target.",
    "untested-replication": (
        "{lost:,} of the {pairs:,} couplings lack an estimate, and are not tested."
    ),
    "between-needs-two": (
        "with `between`, the column {name:quoted} must have two values, for before and after, and "
        "rows of each in every arm."
    ),
    "between-in-series": "`between` takes no series with base rates of their own.",
    "changed-arm": "some values of {name:quoted} are in more than one arm.",
    "partial-strength": "Global strength leaves out the pairs that some group has no estimate of.",
}
