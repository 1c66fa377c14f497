"""The command `cifjax sweep`."""

import argparse
from typing import TYPE_CHECKING

import jax

from cifjax import experiments, plot
from cifjax._interrupts import if_interrupted, say
from cifjax.cli.output import note, prepare_outputs, print_json, save_axes
from cifjax.experiments.sweeps import devices
from cifjax.notes.text import counted, printable
from cifjax.results import rendering

if TYPE_CHECKING:
    import pandas as pd

_KEPT = "Finished batches are kept. The same command goes on from there."


def run(arguments: argparse.Namespace) -> int:
    if not arguments.dry_run:
        if arguments.folder is None:
            raise ValueError("a sweep needs --out DIR, or --dry-run.")
        address = arguments.coordinator or (devices.slurm_address() if arguments.slurm else None)
        if address and (reason := devices.unreachable(address)):
            note(reason)
        place = address, arguments.processes, arguments.process_id
        devices.join(*place, arguments.slurm)
    limits = {"batch_size": arguments.batch_size, "memory_gb": arguments.memory_gb}
    sweep = experiments.Sweep(arguments.file, **limits)
    methods = sweep._plan.spec.methods
    if arguments.versus not in (None, *methods):
        raise ValueError(f"--versus must be one of the sweep's methods: {', '.join(methods)}.")
    if arguments.dry_run:
        finished = None if arguments.folder is None else sweep.finished(arguments.folder)
        return _describe(sweep.size, finished, arguments.json)
    if arguments.plot is True:
        arguments.plot = arguments.folder / "results.png"
    devices.on_first(lambda: prepare_outputs(arguments))
    try:
        with if_interrupted(lambda: say(f"note: {_KEPT}")):
            results = sweep.run(arguments.folder)
    except (OSError, KeyboardInterrupt, jax.errors.JaxRuntimeError):
        note(_KEPT)
        raise
    # The others wait here for as long as it takes. At the exit they would wait only briefly.
    devices.on_first(lambda: _present(results, arguments))
    return 0


def _present(results: "pd.DataFrame", arguments: argparse.Namespace) -> None:
    if arguments.plot:
        save_axes(arguments.plot, lambda ax: plot.sweep(results, ax), 8, 4.5)
    summary = experiments.summarize(results, versus=arguments.versus)
    path = arguments.folder / "results.csv"
    failed = int((results["status"] != "ok").sum())
    if arguments.json:
        facts = {"results": str(path), "runs": len(results), "failed": failed}
        print_json(facts | {"summary": rendering.records(summary)})
    else:
        cells = summary.set_index("method").reset_index().astype(object).fillna("")
        columns = {
            str(name): [f"{v:.5g}" if isinstance(v, float) else str(v) for v in cells[name]]
            for name in cells
        }
        print(
            rendering.text([("runs", f"{len(results):,}, of which {failed:,} failed")], columns, ())
        )
    if failed:
        note(
            "A mean is left empty where some runs failed, since the rest would be a biased choice."
        )
    if arguments.versus and summary["difference"].isna().any():
        note(f"A difference needs both means, and one setting of {printable(arguments.versus)}.")
    note(f"Every run is in {printable(str(path))}.")


def _describe(size: experiments.Size, finished: int | None, as_json: bool) -> int:
    if as_json:
        print_json(size._asdict() | {"finished": finished})
    else:
        batches = counted(size.batches, "batch", "batches")
        print(f"runs     {size.runs:,}, in {batches} of {counted(size.shapes, 'shape')}")
        if finished is not None:
            print(f"folder   usable, with {finished:,} of them finished")
        print(f"devices  {size.devices}")
        print(f"memory   about {size.memory_gb:.2g} GB a device for a batch, beside JAX's own")
    return 0
