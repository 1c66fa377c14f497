"""The engines, exact and approximate, and the choice between them."""

from cifjax.inference.choice import engine_for
from cifjax.inference.engine import Engine
from cifjax.inference.quantity import Quantity

__all__ = ["Engine", "Quantity", "engine_for"]
