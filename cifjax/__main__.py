"""The process behind `cifjax` and `python -m cifjax`."""

import sys

import jax
import platformdirs

from cifjax.cli.main import main


def start() -> int:
    """Run the command line, keeping compiled programs for the next time."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("cifjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return main()


if __name__ == "__main__":
    sys.exit(start())
