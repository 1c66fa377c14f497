"""Batches of training runs, and the paper's study, as tables."""

from cifjax.experiments.paper import reproduce, summarize

__all__ = ["reproduce", "summarize"]
