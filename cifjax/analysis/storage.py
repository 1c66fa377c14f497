"""Model files: plain JSON with a format version. Loading one runs no code."""

import math
import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec.structs import astuple

from cifjax.analysis.estimate import Lazy
from cifjax.analysis.result import Fit, Likelihoods, model_of
from cifjax.data import Coding
from cifjax.data.files import require_writable, write_atomically
from cifjax.inference import Quantity
from cifjax.lattice import Terms
from cifjax.notes.text import printable, quoted

VERSION = 1
_FORMAT = "cifjax-model"
_MOST_BYTES = 10**9


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _Variable(msgspec.Struct):
    name: str
    levels: tuple[str | None, str | None]
    threshold: float | None


class _Term(msgspec.Struct):
    columns: list[int]
    theta: float
    determined: bool  # if not, θ only stands in for a limit
    stderr: Annotated[float, msgspec.Meta(ge=0)] | None
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None


class _Accuracy(msgspec.Struct):
    exact: bool
    stderr: float
    effective_size: float | None
    doubt: str


class _Version1(msgspec.Struct):
    format: str
    version: int
    method: str
    status: Literal["converged", "boundary", "not-converged"]
    engine: Literal["exact", "approximate"]
    rows: int
    parameters: int
    mean_log_likelihood: float | None
    test_mean_log_likelihood: float | Literal["-inf", "nan"] | None
    deviance: float | None
    psi: float
    accuracies: tuple[_Accuracy, _Accuracy, _Accuracy | None]  # of ψ and the two likelihoods
    notes: list[str]
    variables: list[_Variable]
    terms: list[_Term]


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write `fit`, wholly or not at all."""
    test, theta = fit.test_mean_log_likelihood, np.asarray(fit.model.theta).tolist()
    held_out = fit.test_log_likelihood
    numbers = (
        theta,
        np.isfinite(fit.estimate).tolist(),
        fit.stderr.tolist(),
        fit.confidence.tolist(),
    )
    # msgspec writes NaN as null, and any other float so that it reads back the same.
    document = _Version1(
        _FORMAT,
        VERSION,
        fit.method,
        fit.status,  # pyright: ignore[reportArgumentType]
        fit.engine,  # pyright: ignore[reportArgumentType]
        fit.rows,
        2 ** len(fit.variables) - 1 - fit.df,
        fit.mean_log_likelihood,
        test if test is None or math.isfinite(test) else "nan" if math.isnan(test) else "-inf",
        fit.deviance,
        fit.psi.value,
        (
            _Accuracy(*fit.psi[1:]),
            _Accuracy(*fit.log_likelihood[1:]),
            held_out and _Accuracy(*held_out[1:]),
        ),
        list(fit.notes),
        [_Variable(*variable) for variable in fit.coding.each()],
        [_Term(list(term), *own) for term, *own in zip(fit.model.terms, *numbers, strict=True)],
    )
    require_writable(Path(path))
    write_atomically(
        Path(path), msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
    )


def load(path: str | os.PathLike[str]) -> Fit:
    """Return the result in a model file, exactly as it was saved."""
    name = quoted(Path(path).name)
    try:
        if Path(path).stat().st_size > _MOST_BYTES:
            raise ValueError(f"{name} is too large to be a model file.")
        content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}.") from None
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.format == _FORMAT and header.version == VERSION:
            return _restore(msgspec.json.decode(content, type=_Version1))
    except (ValueError, RecursionError) as error:
        if _FORMAT.encode() in content[:200]:
            raise ValueError(f"{name} is damaged or cut short: {printable(str(error))}") from None
        header = _Header()
    if header.format == _FORMAT and header.version > VERSION:
        raise ValueError(
            f"{name} has format version {header.version}, and this cifjax reads up to {VERSION}. "
            "Upgrade cifjax."
        )
    raise ValueError(f"{name} is not a cifjax model file.")


def _restore(file: _Version1) -> Fit:
    n = len(file.variables)
    terms = Terms(n, (term.columns for term in file.terms))
    if len({variable.name for variable in file.variables}) < n:
        raise ValueError("two variables have one name.")
    ordered = sorted(file.terms, key=lambda term: terms.index(term.columns))
    theta, determined, stderr, confidence = np.array(
        [(term.theta, term.determined, term.stderr, term.confidence) for term in ordered], float
    ).T.copy()
    test, (of_psi, of_train, of_test) = file.test_mean_log_likelihood, file.accuracies
    likelihoods = Likelihoods(
        Quantity(file.psi, *astuple(of_psi)),
        Quantity(_or_nan(file.mean_log_likelihood), *astuple(of_train)),
        None if test is None or of_test is None else Quantity(float(test), *astuple(of_test)),
        _or_nan(file.deviance),
        tuple(file.notes),
    )
    return Fit(
        model=model_of(terms, theta),
        coding=Coding(
            tuple(variable.name for variable in file.variables),
            tuple(variable.levels for variable in file.variables),
            tuple(variable.threshold for variable in file.variables),
        ),
        rows=file.rows,
        method=file.method,
        status=file.status,
        estimate=np.where(determined, theta, np.nan),
        engine=file.engine,
        confidence=confidence,
        df=2**n - 1 - file.parameters,
        _stderr=Lazy.of(stderr),
        _likelihoods=Lazy.of(likelihoods),
    )


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
