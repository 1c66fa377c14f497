"""Results go to standard output, and notes to standard error."""

import json
import sys
from typing import Any


def print_json(document: dict[str, Any]) -> None:
    """Print strict JSON."""
    print(json.dumps(document, indent=2, allow_nan=False))


def note(text: str) -> None:
    """Print a note, after whatever has been printed so far."""
    sys.stdout.flush()
    print(f"note: {text}", file=sys.stderr)
