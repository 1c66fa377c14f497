"""What each version of the model file holds, and how it becomes the next."""

from typing import Annotated, Literal

import msgspec
from msgspec.structs import asdict

from cifjax import limits
from cifjax.data.curves import Curve
from cifjax.data.dataset import Listed
from cifjax.inference.engine import EngineName
from cifjax.results.absence import NEGLIGIBLE
from cifjax.results.record import StatusName
from cifjax.results.selection import FDR


class Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class Variable(msgspec.Struct, omit_defaults=True):
    name: str
    levels: Annotated[tuple[str | None, ...], msgspec.Meta(max_length=limits.VARIABLE_LEVELS)]
    threshold: float | None
    nominal: bool = False


class Term(msgspec.Struct, omit_defaults=True):
    columns: list[int]
    theta: float
    determined: bool  # if not, θ only stands in for a limit
    stderr: Annotated[float, msgspec.Meta(ge=0)] | None
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None
    levels: tuple[int, ...] = ()  # those that it is for, with 0 where it serves all
    joint: Annotated[float, msgspec.Meta(ge=0)] | None = None  # Wald's χ² of its table
    unshrunk: tuple[float | None, Annotated[float, msgspec.Meta(ge=0)] | None] | None = None


class Accuracy(msgspec.Struct):
    exact: bool
    stderr: float
    effective_size: float | None
    doubt: str


class StoredNote(msgspec.Struct):
    text: str
    kind: str
    fields: dict[str, object]  # a note among them is a `StoredNote` too


class _Content(msgspec.Struct):
    """What every version holds."""

    format: str
    version: int
    method: str
    status: StatusName
    engine: EngineName
    rows: int
    parameters: int
    mean_log_likelihood: float | None
    test_mean_log_likelihood: float | Literal["-inf", "nan"] | None
    deviance: float | None
    psi: float | None
    accuracies: tuple[Accuracy, Accuracy, Accuracy | None]  # of ψ and the two likelihoods
    variables: list[Variable]
    terms: list[Term]


class Version2(_Content):
    at_limit: bool
    fdr: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    moment_gap: Annotated[float, msgspec.Meta(ge=0)] | None
    misses: list[StoredNote]
    notes: list[StoredNote]

    def migrated(self) -> "Version3":
        """Return the same in version 3, with no one-hot sets, so that its selection stands."""
        return Version3(**asdict(self), one_hot=[])


class Version3(Version2):
    one_hot: list[list[int]]

    def migrated(self) -> "Version4":  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the same in version 4. How its data were read is not known."""
        return Version4(**asdict(self), reading=Reading((), None, None, None), checksum=None)


class Reading(msgspec.Struct):
    na: tuple[str, ...]
    counts: str | None
    weights: str | None
    width: int | None
    boxes: tuple[str, ...] = ()
    listed: tuple[Listed, ...] = ()
    descriptions: tuple[tuple[str, str], ...] = ()


class Version4(Version3):
    reading: Reading
    checksum: str | None

    def migrated(self) -> "Version5":  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the same in version 5, with no hidden units."""
        return Version5(**asdict(self), hidden=None)


class StoredUnit(msgspec.Struct):
    bias: float
    weights: list[float]
    share: Annotated[float, msgspec.Meta(ge=0, le=1)]
    columns: list[Annotated[int, msgspec.Meta(ge=0)]]


class Hidden(msgspec.Struct):
    visible_biases: list[float]
    pairs: list[float] | None  # the upper triangle, row by row
    units: Annotated[list[StoredUnit], msgspec.Meta(min_length=1)]


class Version5(Version4):
    hidden: Hidden | None  # with it, `terms` are empty, since they follow from it

    def migrated(self) -> "Version6":  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the same in version 6, with no design."""
        return Version6(**asdict(self), design=None)


class Effect(msgspec.Struct, omit_defaults=True):
    value: float
    determined: bool
    stderr: Annotated[float, msgspec.Meta(ge=0)] | None
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    unshrunk: tuple[float | None, float | None] | None = None


class StoredCovariate(msgspec.Struct):
    name: str
    levels: tuple[str, ...] | None
    short: bool = False
    centres: tuple[float, ...] | None = None
    curve: Curve | None = None


class Design(msgspec.Struct):
    covariates: list[StoredCovariate]
    cluster: str | None
    time: bool
    lag: Annotated[int, msgspec.Meta(ge=0, le=limits.EFFECTS)]
    sum_at_least: Annotated[int, msgspec.Meta(ge=0)]
    effects: list[list[Effect]]  # by variable or moderated coupling, and then by covariate
    # Degrees of freedom, of the terms' errors and of each covariate's. Null is infinite.
    freedom: Annotated[float, msgspec.Meta(gt=0)] | None
    effect_freedom: list[Annotated[float, msgspec.Meta(gt=0)] | None]
    others: dict[str, bool | int | str | list[str]] = {}
    sum_terms: bool = False
    correlations: list[list[list[float]]] | None = None  # of each coupling with its own slopes
    moderation_p_value: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


class StoredUsual(msgspec.Struct):
    covariates: list[float]
    rates: list[float]
    worth: list[Annotated[float, msgspec.Meta(gt=0)]]
    efficiency: Annotated[float, msgspec.Meta(ge=0)]


class Version6(Version5):
    design: Design | None

    def migrated(self) -> "Version7":  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the same in version 7. Its selection stands, and its options are not known."""
        return Version7(**asdict(self), passed_over=0, options=None)


class Version7(Version6):
    passed_over: Annotated[int, msgspec.Meta(ge=0)]
    options: dict[str, bool | int | float | str | None] | None
    potential: list[float] | None = None  # for each number of ones
    edge: Annotated[int, msgspec.Meta(ge=0)] = 0
    negligible: Annotated[float, msgspec.Meta(gt=0)] = NEGLIGIBLE
    usual: StoredUsual | None = None


class Version1(_Content):
    notes: list[str]

    def migrated(self) -> Version2:
        """Return the same in version 2. Version 1 kept only a note's words."""
        kinds = ("unseen" if text.startswith("No row observes") else "text" for text in self.notes)
        notes = [
            StoredNote(t, kind, {"text": t}) for t, kind in zip(self.notes, kinds, strict=True)
        ]
        at_limit = self.status == "boundary" and self.method in ("ml", "wald", "cif")
        content = asdict(self)
        content["notes"] = notes
        return Version2(**content, at_limit=at_limit, fdr=FDR, moment_gap=None, misses=[])


VERSIONS = dict(
    enumerate([Version1, Version2, Version3, Version4, Version5, Version6, Version7], 1)
)
