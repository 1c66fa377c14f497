"""The studies of Zhao et al. 2014, §5.2, and the controls that it lacks."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from cifjax.experiments.calibration import RATIOS, calibrate_alpha
from cifjax.experiments.runs import SCHEDULES, run_grid
from cifjax.experiments.trajectories import trajectories

if TYPE_CHECKING:
    import pandas as pd

Tables: TypeAlias = dict[str, "pd.DataFrame"]

PAPER_METHODS = ("ml", "cd", "cd-cif")
_CONTROLS = (
    "cd-random",
    "early-stopping",
    "cif",
    "wald",
    "ridge",
    "independent",
    "uniform",
    "floor",
)


@dataclasses.dataclass(frozen=True)
class Design:
    """How much to run. Studies other than Figure 3a use those of their own sizes that are here."""

    sample_sizes: Sequence[int] = tuple(range(100, 1201, 100))
    distributions: int = 20
    repeats: int = 5
    optimizer: str = "sgd"
    seed: int = 0
    quick: bool = False  # fewer values of r, fewer readings, and one other n
    progress: bool = False

    def among(self, *sizes: int) -> list[int]:
        """Return those of `sizes` that the design has, or else its smallest."""
        return [size for size in sizes if size in self.sample_sizes] or [min(self.sample_sizes)]

    def options(self, title: str) -> dict[str, Any]:
        """Return the keywords of `run_grid`."""
        names = ("distributions", "repeats", "optimizer", "seed")
        options = {name: getattr(self, name) for name in names}
        return options | {"progress": title if self.progress else None}

    @property
    def ratios(self) -> Sequence[float]:
        """The values of r to try."""
        return (0.0, 0.3, 0.65, 0.97, 1.0) if self.quick else RATIOS


def _comparison(design: Design) -> Tables:
    methods = [*PAPER_METHODS, "auto"]
    return {"results": run_grid(methods, design.sample_sizes, **design.options("Figure 3a"))}


def _controls(design: Design) -> Tables:
    sizes = design.among(100, 200, 300, 500, 1200)
    return {"controls": run_grid(_CONTROLS, sizes, **design.options("controls"))}


def _ratios(design: Design) -> Tables:
    sizes, options = design.among(100, 1200), design.options("Figures 3b and 3c")
    return {"ratios": run_grid(["cd-cif"], sizes, ratios=design.ratios, **options)}


def _trajectories(design: Design) -> Tables:
    points, runs = trajectories(design.distributions, design.repeats, design.optimizer, design.seed)
    return {"trajectories": points, "trajectory-runs": runs}


def _calibration(design: Design) -> Tables:
    options = design.options("calibration")
    runs = [
        calibrate_alpha(size, ratios=design.ratios, **options).runs
        for size in design.among(100, 300)
    ]
    return {"calibration": _joined(runs)}


def _variables(design: Design) -> Tables:
    sizes = design.among(100) if design.quick else design.among(100, 500)
    methods = [*PAPER_METHODS, *([] if design.quick else ["auto", "cd-random", "uniform", "floor"])]
    runs = [
        run_grid(methods, sizes, variables=n, **design.options(f"n = {n}")).assign(variables=n)
        for n in ((8,) if design.quick else (8, 12))
    ]
    return {"variables": _joined(runs)}


def _readings(design: Design) -> Tables:
    rate, steps = SCHEDULES[design.optimizer]
    readings: dict[str, dict[str, Any]] = {
        f"step size {rate / 10:g}": {"learning_rate": rate / 10},
        f"step size {rate * 3:g}": {"learning_rate": rate * 3},
        "normalised uniform numbers": {"family": "uniform-numbers"},
    }
    if not design.quick:
        readings |= {f"{length} steps": {"steps": length} for length in (steps // 10, steps * 3)}
    sizes, runs = design.among(100) if design.quick else design.among(100, 500), []
    for name, change in readings.items():
        runs.append(
            run_grid(PAPER_METHODS, sizes, **change, **design.options(name)).assign(reading=name)
        )
    name = "ML by MCMC"
    sampled = run_grid(["ml-mcmc", "cd", "cd-cif"], sizes, **design.options(name))
    runs.append(sampled.replace({"method": {"ml-mcmc": "ml"}}).assign(reading=name))
    return {"readings": _joined(runs)}


STUDIES: dict[str, Callable[[Design], Tables]] = {
    "comparison": _comparison,
    "controls": _controls,
    "ratios": _ratios,
    "trajectories": _trajectories,
    "calibration": _calibration,
    "variables": _variables,
    "readings": _readings,
}


def reproduce(
    design: Design | None = None, studies: Sequence[str] = tuple(STUDIES)
) -> Iterator[tuple[str, "pd.DataFrame"]]:
    """Yield each table with its name, as soon as it is done. The "comparison" is always first."""
    if unknown := [name for name in studies if name not in STUDIES]:
        raise ValueError(f"a study is one of {', '.join(STUDIES)}, but got {unknown[0]!r}.")
    for name, study in STUDIES.items():
        if name == "comparison" or name in studies:
            yield from study(design or Design()).items()


def _joined(tables: Sequence["pd.DataFrame"]) -> "pd.DataFrame":
    import pandas as pd

    return pd.concat(tables, ignore_index=True)
