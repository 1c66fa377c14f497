"""A jaxpr as nested blocks of NumPy steps.

Calls are inlined, and equal steps are merged. A step goes in the outermost block that has its
operands, so a loop does not repeat what does not change in it.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jax.core import Atom
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from cifjax._interpreter import indexing
from cifjax._interpreter.equations import (
    A_STEP,
    COMPILING_A_BLOCK,
    COMPILING_A_STEP,
    DearError,
    UnknownError,
    cost_of,
    require_plain,
    typed,
)
from cifjax._interpreter.keys import is_key, packed
from cifjax._interpreter.operations import operation

Values: TypeAlias = list[np.ndarray]

# A `while` loop is taken to make so many passes, until it has been run.
_PASSES = 2

# Constants with so many entries are merged if they are equal.
_COMPARED_ENTRIES = 2**17

# The parameter that holds the body of each kind of call.
_CALLS = {
    **dict.fromkeys(
        ["custom_jvp_call", "custom_vjp_call", "closed_call", "eval_jaxpr"], "call_jaxpr"
    ),
    **{"jit": "jaxpr", "remat2": "jaxpr", "custom_vmap_call": "call"},
}


@dataclasses.dataclass(eq=False, slots=True)
class _Cell:
    """Where a value is held. A constant belongs to no block."""

    block: "_Block | None"
    value: Any = None


@dataclasses.dataclass(slots=True)
class _Step:
    function: Callable
    operands: Sequence[_Cell]
    results: Sequence[_Cell]
    several: bool
    cost: float
    inner: Sequence["_Block"] = ()
    passes: float = 1
    # The cells that no later step reads.
    spent: Sequence[_Cell] = ()


class _Block:
    """The program's own steps, or those of a loop's body or a branch."""

    def __init__(self, program: "Program", depth: int) -> None:
        self.program = program
        self.depth = depth
        self.steps: list[_Step] = []
        self.arguments: list[_Cell] = []
        self.results: list[_Cell] = []
        self.cost = 0.0
        self.expected = 0.0

    def __call__(self, *arguments: np.ndarray) -> Values:
        self.program.charge(self.cost)
        for cell, value in zip(self.arguments, arguments, strict=True):
            cell.value = value
        for step in self.steps:
            result = step.function(*[cell.value for cell in step.operands])
            if step.several:
                for cell, value in zip(step.results, result, strict=True):
                    cell.value = value
            else:
                step.results[0].value = result
            for cell in step.spent:
                cell.value = None
        return [cell.value for cell in self.results]

    def pruned(self) -> set[_Cell]:
        """Drop the steps that no result needs, add up the costs, and return what is read."""
        read = set(self.results)
        kept = []
        for step in reversed(self.steps):
            if read.isdisjoint(step.results):
                continue
            operands = set(step.operands).union(*(block.pruned() for block in step.inner))
            step.spent = [cell for cell in operands - read if cell.block is self]
            read |= operands
            kept.append(step)
            self.cost += step.cost
            self.expected += step.cost + step.passes * sum(block.expected for block in step.inner)
        self.steps = kept[::-1]
        self.program.allowance += COMPILING_A_BLOCK + COMPILING_A_STEP * len(kept)
        return read


class Program:
    """A jaxpr that NumPy runs, until its calls have used up what compiling it would cost."""

    def __init__(self, jaxpr: ClosedJaxpr) -> None:
        self.types = jaxpr.out_avals
        # No public function makes a weakly typed array from NumPy's.
        if jaxpr.effects or any(kind.weak_type and kind.shape for kind in self.types):
            raise UnknownError("an effect or a weak array")
        self.allowance = 0.0
        self._open: list[_Block] = []
        self._known: dict[Hashable, Sequence[_Cell]] = {}
        self._main = self._block(jaxpr, [])
        self._main.pruned()

    def __call__(self, *arguments: np.ndarray) -> Values:
        if self._main.expected > self.allowance:
            raise DearError
        return self._main(*arguments)

    def charge(self, cost: float) -> None:
        """Take a cost from the allowance, or raise `DearError`."""
        self.allowance -= cost
        if self.allowance < 0:
            raise DearError

    def _block(self, jaxpr: ClosedJaxpr, given: Sequence[_Cell]) -> _Block:
        """Return a new block, whose arguments are those that follow the `given` ones."""
        block = _Block(self, len(self._open))
        block.arguments = [_Cell(block) for _ in jaxpr.in_avals[len(given) :]]
        self._open.append(block)
        block.results = self._inlined(jaxpr, [*given, *block.arguments])
        self._open.pop()
        return block

    def _inlined(self, jaxpr: ClosedJaxpr | Jaxpr, arguments: Sequence[_Cell]) -> list[_Cell]:
        constants = [self._constant(packed(value)) for value in getattr(jaxpr, "consts", ())]
        plain = getattr(jaxpr, "jaxpr", jaxpr)
        cells = dict(zip([*plain.constvars, *plain.invars], [*constants, *arguments], strict=True))

        def cell_of(atom: Atom) -> _Cell:
            if isinstance(atom, Literal):
                return self._constant(np.asarray(atom.val, typed(atom).dtype))
            return cells[atom]

        for equation in plain.eqns:
            results = self._emitted(equation, list(map(cell_of, equation.invars)))
            cells.update(zip(equation.outvars, results, strict=True))
        return list(map(cell_of, plain.outvars))

    def _emitted(self, equation: JaxprEqn, operands: list[_Cell]) -> Sequence[_Cell]:
        name = equation.primitive.name
        params = equation.params
        require_plain(equation)
        if name in _CALLS:
            return self._inlined(params[_CALLS[name]], operands)
        if name == "custom_linear_solve":
            lengths = params["const_lengths"]
            own = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
            return self._inlined(params["jaxprs"].solve, own + operands[sum(lengths) :])
        if name == "platform_index":
            ours = [names is None or "cpu" in names for names in params["platforms"]]
            return [self._constant(np.array(ours.index(True), np.int32))]
        if name == "cond" and operands[0].block is None:
            return self._inlined(params["branches"][int(operands[0].value)], operands[1:])
        if name in ("cond", "while", "scan"):
            step = getattr(self, f"_{name}")(equation, operands)
            step.results = [_Cell(self._open[-1]) for _ in equation.outvars]
            self._open[-1].steps.append(step)
            return step.results
        key = (equation.primitive, *params.items(), *operands)
        if key not in self._known:
            self._known[key] = self._operation(equation, operands)
        return self._known[key]

    def _constant(self, value: np.ndarray) -> _Cell:
        cell = _Cell(None, value[()])
        if value.size > _COMPARED_ENTRIES:
            return cell
        return self._known.setdefault((value.dtype, value.shape, value.tobytes()), [cell])[0]

    def _operation(self, equation: JaxprEqn, operands: list[_Cell]) -> list[_Cell]:
        name = equation.primitive.name
        function = operation(equation)
        cost = cost_of(equation)
        if name.startswith(("gather", "scatter")):
            operands[1:2] = self._placed(indexing.locator(equation), operands[1:2], None, cost)
        # From JAX 0.12, `random_bits` gives its one array in a list.
        listed = equation.primitive.multiple_results and name != "random_bits"
        count = len(equation.outvars) if listed else None
        return self._placed(function, operands, count, cost)

    def _placed(
        self, function: Callable, operands: list[_Cell], count: int | None, cost: float
    ) -> list[_Cell]:
        block = self._open[max((cell.block.depth for cell in operands if cell.block), default=0)]
        results = [_Cell(block) for _ in range(count or 1)]
        block.steps.append(_Step(function, operands, results, count is not None, cost))
        return results

    def _cond(self, equation: JaxprEqn, operands: list[_Cell]) -> _Step:
        branches = [self._block(branch, []) for branch in equation.params["branches"]]

        def cond(index: np.ndarray, *values: np.ndarray) -> Values:
            return branches[int(index)](*values)

        return _Step(cond, operands, (), True, A_STEP, branches, 1 / len(branches))

    def _while(self, equation: JaxprEqn, operands: list[_Cell]) -> _Step:
        first = equation.params["cond_nconsts"]
        second = first + equation.params["body_nconsts"]
        test = self._block(equation.params["cond_jaxpr"], operands[:first])
        body = self._block(equation.params["body_jaxpr"], operands[first:second])

        def loop(*start: np.ndarray) -> Values:
            carry = list(start)
            # Under `vmap`, each lane has its own end.
            while (going := test(*carry)[0]).any():
                moved = body(*carry)
                if not going.all():
                    pairs = zip(moved, carry, strict=True)
                    moved = [np.where(going.T, new.T, old.T).T for new, old in pairs]
                carry = moved
            return carry

        return _Step(loop, operands[second:], (), True, A_STEP, [test, body], _PASSES)

    def _scan(self, equation: JaxprEqn, operands: list[_Cell]) -> _Step:
        jaxpr = equation.params["jaxpr"]
        order = range(equation.params["length"])[:: -1 if equation.params["reverse"] else 1]
        # What is scanned has one more axis outside the loop than within it.
        inputs = zip(equation.invars, jaxpr.in_avals, strict=True)
        whole = sum(typed(atom).ndim == kind.ndim for atom, kind in inputs)
        outputs = zip(equation.outvars, jaxpr.out_avals, strict=True)
        stacked = [typed(atom) for atom, kind in outputs if typed(atom).ndim > kind.ndim]
        carried = len(equation.outvars) - len(stacked)
        body = self._block(jaxpr, operands[: whole - carried])

        def scan(*values: np.ndarray) -> Values:
            carry = list(values[:carried])
            stacks = [np.empty(y.shape, np.uint64 if is_key(y) else y.dtype) for y in stacked]
            for place in order:
                results = body(*carry, *[scanned[place] for scanned in values[carried:]])
                carry = results[:carried]
                for stack, result in zip(stacks, results[carried:], strict=True):
                    stack[place] = result
            return carry + stacks

        return _Step(scan, operands[whole - carried :], (), True, A_STEP, [body], len(order))
