"""Model files: plain JSON with a format version. Loading one runs no code."""

import contextlib
import dataclasses
import gzip
import hashlib
import io
import math
import operator
import os
import zlib
from pathlib import Path

import jax
import msgspec
import numpy as np
from msgspec.structs import asdict, astuple

from cifjax.data import Coding
from cifjax.data.dataset import Conventions
from cifjax.data.design_options import DESIGNS
from cifjax.data.files import require_writable, write_atomically
from cifjax.data.study import NO_PLAN, Covariate, Plan
from cifjax.estimators.estimate import Effects
from cifjax.inference import Quantity, engine_for
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.models.boltzmann import model_of
from cifjax.models.restricted import Machine, RestrictedBoltzmannMachine
from cifjax.models.summed import WithSumTerms, potential_of
from cifjax.notes import Note, kind_of
from cifjax.notes.text import printable, quoted
from cifjax.results import schema
from cifjax.results.lazy import Lazy
from cifjax.results.record import Likelihoods, Record
from cifjax.results.units import Unit
from cifjax.results.usual import Usual

VERSION = 7
_FORMAT = "cifjax-model"
# Four times the file of a model with the most terms that `fit` takes.
_MOST_BYTES = 10**9
# A model file names its format within this many bytes.
_OPENING_BYTES = 200
_GZIP_MARK = b"\x1f\x8b"
# Two exact sums for ψ, by any route on any device, agree to this share.
_PSI_TOLERANCE = 1e-9


def write(fit: Record, path: str | os.PathLike[str]) -> None:
    """Write `fit`, wholly or not at all."""
    test = fit.test_mean_log_likelihood
    if test is not None and not math.isfinite(test):
        test = "nan" if math.isnan(test) else "-inf"
    held_out = fit.test_log_likelihood
    potential = potential_of(fit.model)
    # msgspec writes NaN as null, and any other float so that it reads back the same.
    document = schema.Version7(
        format=_FORMAT,
        version=VERSION,
        method=fit.method,
        status=fit.status,
        engine=fit.engine,
        rows=fit.rows,
        parameters=fit.terms.levels.states - 1 - fit.df,
        mean_log_likelihood=fit.mean_log_likelihood,
        test_mean_log_likelihood=test,
        deviance=fit.deviance,
        psi=fit.psi.value,
        accuracies=(
            _accuracy(fit.psi),
            _accuracy(fit.log_likelihood),
            None if held_out is None else _accuracy(held_out),
        ),
        variables=[
            schema.Variable(*own, own[0] in fit.coding.nominal) for own in fit.coding.each()
        ],
        terms=_stored_terms(fit),
        at_limit=fit._at_limit,
        fdr=fit.fdr,
        moment_gap=fit.moment_gap,
        misses=list(map(_stored, fit.misses)),
        notes=list(map(_stored, fit.notes)),
        one_hot=list(map(list, fit._sets)),
        reading=schema.Reading(*fit._conventions[:-1]),
        checksum=_checksum(fit),
        hidden=_stored_hidden(fit),
        design=_stored_design(fit),
        passed_over=fit._passed_over,
        options=fit._options,
        potential=None if potential is None else np.asarray(potential).tolist(),
        edge=fit._edge,
        negligible=fit.negligible,
        usual=fit._usual
        and schema.StoredUsual(*(np.asarray(part).tolist() for part in fit._usual())),
    )
    require_writable(Path(path))
    content = msgspec.json.format(msgspec.json.encode(document), indent=1)
    write_atomically(Path(path), content + b"\n")


def read(path: str | os.PathLike[str]) -> Record:
    """Return what a model file of any version holds."""
    name = quoted(Path(path).name)
    try:
        content = _content(Path(path))
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise ValueError(f"cannot read {name}: {reason}.") from None
    if content is None:
        raise ValueError(f"{name} is too large to be a model file.")
    try:
        header = msgspec.json.decode(content, type=schema.Header)
        if header.format == _FORMAT and header.version in schema.VERSIONS:
            file = msgspec.json.decode(content, type=schema.VERSIONS[header.version])
            while not isinstance(file, schema.Version7):
                file = file.migrated()
            return _restored(file)
    except (ValueError, RecursionError) as error:
        if _FORMAT.encode() in content[:_OPENING_BYTES]:
            raise ValueError(f"{name} is damaged or cut short: {printable(str(error))}") from None
        header = schema.Header()
    if header.format == _FORMAT and header.version > VERSION:
        raise ValueError(
            f"{name} has format version {header.version}, and this cifjax reads up to {VERSION}. "
            "Upgrade cifjax."
        )
    raise ValueError(f"{name} is not a cifjax model file.")


def _content(path: Path) -> bytes | None:
    """Return the JSON in a file, or `None` if it is too large."""
    if path.stat().st_size > _MOST_BYTES:
        return None
    content = path.read_bytes()
    # Release 0.1 wrote plain text under any name, so the name does not tell.
    if content.startswith(_GZIP_MARK):
        with gzip.open(io.BytesIO(content)) as packed:
            content = packed.read(_MOST_BYTES + 1)
    return content.removeprefix(b"\xef\xbb\xbf") if len(content) <= _MOST_BYTES else None


def _accuracy(value: Quantity) -> schema.Accuracy:
    return schema.Accuracy(value.exact, value.stderr, value.effective_size, value.doubt)


def _stored(note: str) -> schema.StoredNote:
    fields = note.fields if isinstance(note, Note) else {"text": note}
    fields = {
        name: _stored(value) if isinstance(value, Note) else value for name, value in fields.items()
    }
    return schema.StoredNote(str(note), kind_of(note), fields)


def _note(stored: schema.StoredNote) -> Note:
    """Return the note, or its stored words if this release cannot word its kind and fields."""
    fields = {
        name: _note(msgspec.convert(value, schema.StoredNote)) if isinstance(value, dict) else value
        for name, value in stored.fields.items()
    }
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return Note(stored.kind, **fields)
    return Note("text", text=stored.text)


def _restored(file: schema.Version7) -> Record:
    n = len(file.variables)
    if len({variable.name for variable in file.variables}) < n:
        raise ValueError("two variables have one name.")
    if any(len(set(variable.levels)) < max(2, len(variable.levels)) for variable in file.variables):
        raise ValueError("a variable's two levels are the same.")
    nominal = tuple(one.name for one in file.variables if one.nominal and len(one.levels) > 2)
    coding = Coding(
        *zip(*(astuple(one)[:3] for one in file.variables), strict=True), nominal=nominal
    )
    if not coding.scales.is_binary and (file.hidden or file.potential or file.one_hot or file.edge):
        raise ValueError("it has more than two levels, beside a part that needs binary variables.")
    members = [column for members in file.one_hot for column in members]
    if len(set(members) & set(range(n))) < len(members):
        raise ValueError("the one-hot sets overlap, or name no variable.")
    hidden = file.hidden
    model, numbers = _of_hidden(n, hidden) if hidden else _of_terms(coding, file.terms)
    if file.potential is not None and isinstance(model, LogLinear):
        model = WithSumTerms(model, np.array(file.potential))
    if file.edge >= n:
        raise ValueError(f"its edge does not fit its {n} variables.")
    estimate, stderr, confidence, joint, *unshrunk = numbers
    joint = joint[model.terms.tabled] if isinstance(model.terms, Terms) else joint
    of_psi, of_train, of_test = file.accuracies
    likelihoods = Likelihoods(
        Quantity(_or_nan(file.psi), *astuple(of_psi)),
        Quantity(_or_nan(file.mean_log_likelihood), *astuple(of_train)),
        _or_nan(file.deviance),
    )
    test = file.test_mean_log_likelihood
    held_out = None if test is None or of_test is None else Quantity(float(test), *astuple(of_test))
    misses = tuple(map(_note, file.misses))
    plan, effects, freedom = _of_design(file, coding)
    record = Record(
        model=model,
        coding=coding,
        rows=file.rows,
        method=file.method,
        status=file.status,
        engine=file.engine,
        estimate=estimate,
        confidence=confidence,
        fdr=file.fdr,
        moment_gap=_or_nan(file.moment_gap),
        df=coding.scales.states - 1 - file.parameters,
        notes=tuple(map(_note, file.notes)),
        test_log_likelihood=held_out,
        _at_limit=file.at_limit,
        _stderr=Lazy(lambda: stderr),
        _likelihoods=Lazy(lambda: likelihoods),
        _misses=Lazy(lambda: misses),
        _edge=file.edge,
        _sets=tuple(map(tuple, file.one_hot)),
        _conventions=Conventions(*astuple(file.reading), plan=plan),
        _effects=effects,
        _freedom=freedom,
        _passed_over=file.passed_over,
        _joint=joint if np.isfinite(joint).any() else None,
        _options=file.options,
        negligible=file.negligible,
        _unshrunk=np.array(unshrunk) if any(term.unshrunk for term in file.terms) else None,
        _usual=_of_usual(file.usual, coding, 0 if effects is None else effects.values.shape[1]),
        moderation_p_value=_or_nan(file.design and file.design.moderation_p_value),
        _units=tuple(Unit(unit.share, tuple(unit.columns)) for unit in hidden.units)
        if hidden
        else (),
    )
    if file.checksum != _checksum(record):
        return _with_checked_psi(record, unsigned=file.checksum is None)
    return record


def _stored_terms(fit: Record) -> list[schema.Term]:
    if fit._units:
        return []
    numbers = (fit.model.theta, np.isfinite(fit.estimate), fit.stderr, fit.confidence)
    by_term = zip(fit.terms, *(np.asarray(array).tolist() for array in numbers), strict=True)
    stored = [schema.Term(list(term), *values) for term, *values in by_term]
    if not fit.terms.levels.is_binary:
        for term, levels in zip(stored, fit.terms.settings, strict=True):
            term.levels = levels
    if fit._joint is not None:
        for place, statistic in zip(fit.terms.tabled, fit._joint.tolist(), strict=True):
            stored[place].joint = statistic
    if fit._unshrunk is not None:
        for term, (estimate, stderr) in zip(stored, fit._unshrunk.T.tolist(), strict=True):
            term.unshrunk = (estimate, stderr)
    return stored


def _stored_hidden(fit: Record) -> schema.Hidden | None:
    machine = fit.model
    if not isinstance(machine, RestrictedBoltzmannMachine):
        return None
    each = zip(machine.hidden_biases.tolist(), machine.weights.T.tolist(), fit._units, strict=True)
    units = [
        schema.StoredUnit(bias, weights, unit.share, list(unit.columns))
        for bias, weights, unit in each
    ]
    pairs = machine.pairs
    upper = None if pairs is None else pairs[np.triu_indices(machine.n, 1)].tolist()
    return schema.Hidden(machine.visible_biases.tolist(), upper, units)


def _stored_design(fit: Record) -> schema.Design | None:
    plan = fit.plan
    if plan == NO_PLAN:
        return None
    effects = fit._all_effects

    def stored(*place: int) -> schema.Effect:
        return schema.Effect(
            value=effects.values[place].item(),
            determined=not effects.undetermined[place],
            stderr=effects.stderr[place].item(),
            confidence=None if effects.confidence is None else effects.confidence[place].item(),
            unshrunk=None if effects.unshrunk is None else effects.unshrunk[place].tolist(),
        )

    rows, columns = effects.values.shape
    return schema.Design(
        covariates=[schema.StoredCovariate(**one._asdict()) for one in plan.covariates],
        cluster=plan.cluster,
        time=plan.time,
        lag=plan.lag,
        sum_at_least=plan.sum_at_least,
        effects=[[stored(row, column) for column in range(columns)] for row in range(rows)],
        freedom=fit._freedom,
        effect_freedom=effects.freedom.tolist(),
        others=dict(plan.others),
        sum_terms=plan.sum_terms,
        correlations=None if effects.correlations is None else effects.correlations.tolist(),
        moderation_p_value=fit.moderation_p_value,
    )


def _of_design(file: schema.Version7, coding: Coding) -> tuple[Plan, Effects | None, float]:
    """Return the plan, the covariates' effects, and the degrees of freedom of the terms' errors."""
    stored = file.design
    if stored is None:
        return NO_PLAN, None, math.inf
    covariates = tuple(Covariate(**asdict(covariate)) for covariate in stored.covariates)
    plan = Plan(covariates, stored.cluster, stored.time, stored.lag, stored.sum_at_least)
    if unknown := stored.others.keys() - DESIGNS.keys():
        raise ValueError(f"its design has the unknown option {quoted(min(unknown))}.")
    plan = plan._replace(sum_terms=stored.sum_terms, others=tuple(stored.others.items()))
    n = coding.scales.width
    k = len(plan.effects(coding.score_names))
    lengths = {len(stored.effect_freedom), *map(len, stored.effects)}
    mains = n if file.hidden else sum(len(term.columns) == 1 for term in file.terms)
    slopes = len(plan.moderation.columns)
    couplings = (len(file.terms) - mains) * bool(slopes)
    correlations = None if stored.correlations is None else np.array(stored.correlations)
    if correlations is not None and correlations.shape != (couplings, 1 + slopes, 1 + slopes):
        raise ValueError("its moderators' correlations do not fit its couplings.")
    complete = len(stored.effects) == n + couplings and mains == len(coding.scales.owners)
    if lengths != {k} or not complete or plan.sum_at_least >= n:
        raise ValueError(f"its design does not fit its {n} variables.")
    every = [effect for row in stored.effects for effect in row]
    numbers = _numbers(every, "value", "determined", "stderr", "confidence")
    values, determined, stderr, confidence, *unshrunk = numbers.reshape(6, n + couplings, k)
    effects = Effects(
        values=values,
        stderr=stderr,
        undetermined=determined == 0,
        freedom=np.array([freedom or math.inf for freedom in stored.effect_freedom]),
        confidence=confidence if slopes else None,
        correlations=correlations if slopes else None,
        unshrunk=np.dstack(unshrunk) if slopes and any(one.unshrunk for one in every) else None,
    )
    return plan, effects, stored.freedom or math.inf


def _numbers(stored: list[schema.Term] | list[schema.Effect], *names: str) -> np.ndarray:
    """Return a row for each of these fields, and two for the unshrunk pair. Null is NaN."""
    fields = operator.attrgetter(*names)
    each = [(*fields(one), *(one.unshrunk or (None, None))) for one in stored]
    return np.array(each, float).T.copy()


def _of_usual(stored: schema.StoredUsual | None, coding: Coding, k: int) -> Lazy[Usual] | None:
    if stored is None:
        return None
    *lists, efficiency = astuple(stored)
    if list(map(len, lists)) != [k, len(coding.scales.owners), coding.scales.n]:
        raise ValueError("its usual row does not fit its variables.")
    covariates, rates, worth = map(np.array, lists)
    return Lazy(lambda: Usual(covariates, rates, worth, efficiency))


def _of_terms(coding: Coding, stored: list[schema.Term]) -> tuple[Machine, np.ndarray]:
    """Return the model, and each term's estimate, error, confidence, test and unshrunk pair."""
    n = len(coding.variables)
    binary = coding.scales.is_binary
    columns = [tuple(term.columns) for term in stored]
    terms = coding.terms(Terms(n, columns if binary else set(columns)))
    ordered = sorted(stored, key=lambda term: (terms.index(term.columns), term.levels))
    if not binary and tuple(term.levels for term in ordered) != terms.settings:
        raise ValueError("its terms do not fit its variables' levels.")
    numbers = _numbers(ordered, "theta", "determined", "stderr", "confidence", "joint")
    theta, determined, *errors = numbers
    return model_of(terms, theta), np.array([np.where(determined, theta, np.nan), *errors])


def _of_hidden(n: int, stored: schema.Hidden) -> tuple[Machine, np.ndarray]:
    """Return the same for a machine with hidden units."""
    units = stored.units
    lengths = {len(stored.visible_biases), *(len(unit.weights) for unit in units)}
    if lengths != {n} or any(column >= n for unit in units for column in unit.columns):
        raise ValueError(f"its hidden units are not all on its {n} variables.")
    pairs = None
    if stored.pairs is not None:
        pairs = np.zeros((n, n))
        pairs[np.triu_indices(n, 1)] = stored.pairs
        pairs += pairs.T
    weights = np.transpose([unit.weights for unit in units])
    biases = stored.visible_biases, [unit.bias for unit in units]
    machine = RestrictedBoltzmannMachine(weights, *biases, pairs)
    with jax.enable_x64(True):
        estimate = np.asarray(machine.interactions(2))
    return machine, np.vstack([estimate, np.full((3, len(estimate)), np.nan)])


def _checksum(fit: Record) -> str:
    """Return a digest of the model and its ψ, which spares summing again to see that they agree."""
    terms = fit.model.terms
    shape = terms.columns if isinstance(terms, Terms) else (terms.hidden, terms.pairs)
    digest = hashlib.sha256(np.append(shape, [terms.n]).astype("<i4").tobytes())
    numbers = np.nan_to_num(np.append(np.asarray(fit.model.theta), [fit.psi.value])) + 0.0
    digest.update(np.append(numbers, fit._all_effects.values + 0.0).astype("<f8").tobytes())
    if (potential := potential_of(fit.model)) is not None:
        digest.update((np.asarray(potential) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def _with_checked_psi(fit: Record, *, unsigned: bool) -> Record:
    """Return the record, with ψ summed again if the stored one is not the model's."""
    engine = engine_for(fit.model)
    summable = fit.psi.exact and math.isfinite(fit.psi.value) and engine.name == "exact"
    with jax.enable_x64(True):
        psi = engine.psi() if summable else None
    if psi is None or not psi.exact:
        if unsigned:
            return fit
        raise ValueError(
            "its theta and its psi do not belong together, so one was changed. To try other "
            "parameters, use result.model.with_theta in Python."
        )
    if math.isclose(psi.value, fit.psi.value, rel_tol=_PSI_TOLERANCE, abs_tol=_PSI_TOLERANCE):
        return fit
    likelihoods = Likelihoods(psi, Quantity(math.nan), math.nan)
    return dataclasses.replace(
        fit,
        notes=(*fit.notes, Note("edited")),
        test_log_likelihood=None,
        _likelihoods=Lazy(lambda: likelihoods),
    )


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
