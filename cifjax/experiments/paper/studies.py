"""The studies of Zhao et al. 2014, §5.2, and the controls that it lacks."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from cifjax._kernel import on_cpu
from cifjax.experiments.paper.calibration import RATIOS, SEPARATE_TRUTHS
from cifjax.experiments.paper.trajectories import trajectories
from cifjax.experiments.sweeps.folder import claimed
from cifjax.experiments.sweeps.presets import SCHEDULES
from cifjax.experiments.sweeps.runs import MOST_ON_CPU, Sweep, sweep

if TYPE_CHECKING:
    import pandas as pd

Tables: TypeAlias = dict[str, "pd.DataFrame"]

_SWEEP_KEYS = ("distributions", "repeats", "optimizer", "seed")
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
    folder: str | os.PathLike[str] | None = None

    def _among(self, *sizes: int) -> list[int]:
        """Return those of `sizes` that the design has, or else its smallest."""
        return [size for size in sizes if size in self.sample_sizes] or [min(self.sample_sizes)]

    def _run(
        self, title: str, methods: Sequence[str], sizes: Sequence[int], **spec: object
    ) -> "pd.DataFrame":
        """Return the runs of one sweep, which is kept in the design's `folder` if it has one."""
        settings = {name: getattr(self, name) for name in _SWEEP_KEYS}
        spec |= settings | {"methods": methods, "sample_sizes": sorted(sizes)}
        place = self.folder and Path(self.folder, "sweeps", title.lower().replace(" ", "-"))
        # Batches of one size let the studies share their compiled programs.
        size = min(self.distributions * self.repeats, MOST_ON_CPU) if on_cpu() else None
        return sweep(spec, place, batch_size=size, progress=self.progress and title)

    @property
    def _ratios(self) -> Sequence[float]:
        """The values of r to try."""
        return (0.0, 0.3, 0.65, 0.97, 1.0) if self.quick else RATIOS


def _comparison(design: Design) -> Tables:
    return {"results": design._run("Figure 3a", [*PAPER_METHODS, "auto"], design.sample_sizes)}


def _controls(design: Design) -> Tables:
    return {"controls": design._run("controls", _CONTROLS, design._among(100, 200, 300, 500, 1200))}


def _ratios(design: Design) -> Tables:
    sizes = design._among(100, 1200)
    return {"ratios": design._run("Figures 3b and 3c", ["cd-cif"], sizes, ratio=design._ratios)}


def _trajectories(design: Design) -> Tables:
    points, runs = trajectories(design.distributions, design.repeats, design.optimizer, design.seed)
    return {"trajectories": points, "trajectory-runs": runs}


def _calibration(design: Design) -> Tables:
    spec = {"ratio": design._ratios} | SEPARATE_TRUTHS
    return {"calibration": design._run("calibration", ["cd-cif"], design._among(100, 300), **spec)}


def _variables(design: Design) -> Tables:
    sizes = design._among(100) if design.quick else design._among(100, 500)
    methods = [*PAPER_METHODS, *([] if design.quick else ["auto", "cd-random", "uniform", "floor"])]
    others = [8] if design.quick else [8, 12]
    return {"variables": design._run("other n", methods, sizes, variables=others)}


def _readings(design: Design) -> Tables:
    import pandas as pd

    rate, steps = SCHEDULES[design.optimizer]
    readings: dict[str, dict[str, object]] = {
        f"step size {rate / 10:g}": {"learning_rate": rate / 10},
        f"step size {rate * 3:g}": {"learning_rate": rate * 3},
        "normalised uniform numbers": {"family": "uniform-numbers"},
    }
    if not design.quick:
        readings["r of all parameters"] = {"share_of": "all"}
        readings["r of all with the biases kept"] = {"share_of": "all-with-biases"}
        readings |= {f"{length} steps": {"steps": length} for length in (steps // 10, steps * 3)}
    sizes = design._among(100) if design.quick else design._among(100, 500)
    runs = [
        design._run(name, PAPER_METHODS, sizes, **change).assign(reading=name)
        for name, change in readings.items()
    ]
    name = "ML by MCMC"
    sampled = design._run(name, ["ml-mcmc", "cd", "cd-cif"], sizes)
    runs.append(sampled.replace({"method": {"ml-mcmc": "ml"}}).assign(reading=name))
    return {"readings": pd.concat(runs, ignore_index=True)}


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
    design = design or Design()
    if unknown := [name for name in studies if name not in STUDIES]:
        raise ValueError(f"a study is one of {', '.join(STUDIES)}, but got {unknown[0]!r}.")
    spec = {name: getattr(design, name) for name in _SWEEP_KEYS}
    spec["sample_sizes"] = sorted(design.sample_sizes)
    Sweep(spec | {"methods": PAPER_METHODS})  # A bad design must not claim the folder.
    identity = {"command": "reproduce", "quick": design.quick} | spec
    with claimed(Path(design.folder), identity) if design.folder else contextlib.nullcontext():
        for name, study in STUDIES.items():
            if name == "comparison" or name in studies:
                yield from study(design).items()
