"""The command `cifjax sweep`."""

import argparse

import jax

from cifjax import experiments, plot
from cifjax._interrupts import if_interrupted, say
from cifjax.cli.output import note, prepare_outputs, print_json, save_axes
from cifjax.experiments.sweeps import devices
from cifjax.notes.text import counted, printable
from cifjax.results import display

_KEPT = "Finished batches are kept. The same command goes on from there."


def run(arguments: argparse.Namespace) -> int:
    if not arguments.dry_run:
        if arguments.folder is None:
            raise ValueError("a sweep needs --out DIR, or --dry-run.")
        place = arguments.coordinator, arguments.processes, arguments.process_id
        devices.join(*place, arguments.slurm)
    limits = {"batch_size": arguments.batch_size, "memory_gb": arguments.memory_gb}
    sweep = experiments.Sweep(arguments.file, **limits)
    if arguments.dry_run:
        return _describe(sweep.size, arguments.json)
    if arguments.plot is True:
        arguments.plot = arguments.folder / "results.png"
    devices.on_first(lambda: prepare_outputs(arguments))
    try:
        with if_interrupted(lambda: say(f"note: {_KEPT}")):
            results = sweep.run(arguments.folder)
    except (OSError, KeyboardInterrupt, jax.errors.JaxRuntimeError):
        note(_KEPT)
        raise
    if jax.process_index():
        return 0
    if arguments.plot:
        save_axes(arguments.plot, lambda ax: plot.sweep(results, ax), 8, 4.5)
    summary = experiments.summarize(results)
    path = arguments.folder / "results.csv"
    failed = int((results["status"] != "ok").sum())
    if arguments.json:
        facts = {"results": str(path), "runs": len(results), "failed": failed}
        print_json(facts | {"summary": display.records(summary)})
    else:
        cells = summary.set_index("method").reset_index().astype(object).fillna("")
        columns = {
            str(name): [f"{v:.5g}" if isinstance(v, float) else str(v) for v in cells[name]]
            for name in cells
        }
        print(
            display.text([("runs", f"{len(results):,}, of which {failed:,} failed")], columns, ())
        )
    note(f"Every run is in {printable(str(path))}.")
    return 0


def _describe(size: experiments.Size, as_json: bool) -> int:
    if as_json:
        print_json(size._asdict())
    else:
        batches = counted(size.batches, "batch", "batches")
        print(f"runs     {size.runs:,}, in {batches} of {counted(size.shapes, 'shape')}")
        print(f"devices  {size.devices}")
        print(f"memory   about {size.memory_gb:.2g} GB a device for a batch, beside JAX's own")
    return 0
