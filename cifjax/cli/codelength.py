"""The command `cifjax codelength`."""

import argparse
import math

import jax

from cifjax import analysis, coding
from cifjax.cli.output import prepare_outputs, print_json, show_drawn
from cifjax.cli.parser import TEXT_DEPTH
from cifjax.cli.tables import table_options, table_source
from cifjax.notes.progress import waiting
from cifjax.notes.text import printable

# Weighting takes some 300 bytes of memory for each.
_MOST_BYTES = 50_000_000


def run(arguments: argparse.Namespace) -> int:
    if arguments.text:
        return _text(arguments)
    if arguments.depth is not None:
        raise ValueError("--depth needs --text.")
    prepare_outputs(arguments)
    options = table_options(arguments)
    result = analysis.codelength(table_source(arguments), seed=arguments.seed, **options)
    show_drawn(arguments, result, 7, 4)
    return 0


def _text(arguments: argparse.Namespace) -> int:
    if arguments.example or arguments.csv or arguments.plot or table_options(arguments):
        raise ValueError("--text takes a FILE as bytes, and none of a table's flags.")
    name = printable(arguments.file)
    depth = TEXT_DEPTH if arguments.depth is None else arguments.depth
    try:
        piped = arguments.file == "-"
        with open(0 if piped else arguments.file, "rb", closefd=not piped) as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}.") from None
    if not 0 < len(data) <= _MOST_BYTES:
        problem = f"past the limit of {_MOST_BYTES:,} bytes" if data else "empty"
        raise ValueError(f"{name} is {problem}.")
    with jax.enable_x64(True), waiting("coding"):
        nats = float(coding.ctw(data, depth))
        markov = float(coding.markov_mixture(data, depth))
    rate, markov_rate = (value / math.log(2) / len(data) for value in (nats, markov))
    if arguments.json:
        rates = {"bits_per_byte": rate, "markov_bits_per_byte": markov_rate}
        print_json({"bytes": len(data), "depth": depth, "nats": nats} | rates)
    else:
        print(f"{len(data):,} bytes, with up to {depth} bytes of context")
        print(f"context tree weighting    {rate:.4f} bits a byte")
        print(f"mixture of Markov orders  {markov_rate:.4f} bits a byte")
    return 0
