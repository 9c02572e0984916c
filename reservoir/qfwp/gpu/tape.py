"""The circuit, or the digital control, with its gradient, as a list of like operations.

Each operation is out = wave(a b + c d) on numbered slots of memory, where the wave is nothing, a
sine or a cosine. They are dealt into rounds whose operations do not depend on each other, and a
slot is used again once its value has been read for the last time. So the GPU's kernel needs one
short loop for any shape, and the paper's circuit fits a multiprocessor's shared memory.
"""

from collections import Counter, defaultdict
from collections.abc import Container
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.qfwp.compiled.digital import reaching
from mesoq.simulators.circuit.plan import ABSENT, plan_circuit
from mesoq.simulators.engine import Shape

PLAIN, SINE, COSINE = range(3)
CONSTANTS = (0.0, 1.0, -1.0, 0.5)
ZERO, ONE, MINUS_ONE, HALF = range(len(CONSTANTS))
X = len(CONSTANTS)  # then the light cone's angles, and then the output layer's weights w_r
_MOST_PENDING = 3

Term = tuple[int, int]  # two values to multiply


class Tape(NamedTuple):
    """Operations that compute O = sum_r w_r Z_r, and its derivatives by the angles and by w."""

    rounds: NDArray[np.int32]  # (rounds, 6, width): a, b, c, d, out and wave of each operation
    value_rounds: int  # after which O is known
    results: list[int]  # the slots of O, and of its derivatives
    slots: int


@lru_cache(maxsize=2048)
def tape_for(shape: Shape, digital: bool, width: int) -> Tape:
    """The tape of a scalar input's circuit or digital control, in rounds of ``width``."""
    count = sum(shape.cone_widths())
    graph = _Graph(X + 1 + count + shape.readout)
    angles, weights = range(X + 1, X + 1 + count), range(X + 1 + count, graph.inputs)
    value = (_network if digital else _circuit)(graph, shape, angles, weights)
    return graph.dealt([value, *graph.gradient(value, [*angles, *weights])], width)


def _circuit(graph: "_Graph", shape: Shape, angles: range, weights: range) -> int:
    factors = [ONE]
    for angle in (*angles, X):
        cosine, sine = (graph.total([(ONE, angle)], wave) for wave in (COSINE, SINE))
        factors += [cosine, sine, graph.total([(MINUS_ONE, sine)])]
    factors += weights
    # A node is kept as (some factors, a value). Many nodes share the product of the factors,
    # so multiplying those first saves a quarter of the operations and of the memory.
    plan = plan_circuit(shape)
    nodes: list[tuple[tuple[int, ...], int]] = [((), ZERO), ((), ONE)]

    def term(pending: tuple[int, ...], value: int) -> Term:
        return reduce(lambda a, b: graph.total([(a, b)]), pending, ONE), value

    def times(factor: int, pending: tuple[int, ...], value: int) -> tuple[tuple[int, ...], int]:
        if len(pending) == _MOST_PENDING and factor != ONE:
            return (factor,), graph.total([term(pending, value)])
        return (pending if factor == ONE else (*pending, factor)), value

    for f, g, stop in plan.blocks.tolist():
        for a, b in plan.sources[len(nodes) : stop].tolist():
            node = times(factors[f], *nodes[a])
            if g != ABSENT:
                node = (), graph.total([term(*node), term(*times(factors[g], *nodes[b]))])
            nodes.append(node)
    return graph.total([term(*nodes[-1])])


def _network(graph: "_Graph", shape: Shape, angles: range, weights: range) -> int:
    units, biases = [X], iter(angles)
    for width in shape.cone_widths():
        sums = [[(HALF, units[p]) for p in reaching(q, len(units))] for q in range(width)]
        units = [graph.total([(ONE, next(biases)), *terms], SINE) for terms in sums]
    return graph.total(list(zip(weights, units, strict=True)))


class _Graph:
    """Numbered values: first the inputs, and then the result of each operation."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.operations: list[tuple[int, int, int, int, int]] = [(0, 0, 0, 0, PLAIN)] * inputs
        self._known: dict[tuple[int, ...], int] = {}

    def total(self, terms: list[Term], wave: int = PLAIN) -> int:
        """The value that holds wave(the sum of these products)."""
        terms = [(a, b) if a < b else (b, a) for a, b in terms if a != ZERO and b != ZERO]
        if len(terms) == 1 and terms[0][0] == ONE and wave == PLAIN:
            return terms[0][1]
        terms = [self._unwrapped(*term) for term in terms]
        while len(terms) > 2:
            pairs = range(0, len(terms) - 1, 2)
            odd = terms[2 * len(pairs) :]
            terms = [(ONE, self._record((*terms[n], *terms[n + 1], PLAIN))) for n in pairs] + odd
        first, second, *_ = *terms, (ZERO, ZERO), (ZERO, ZERO)
        return self._record((*first, *second, wave))

    def gradient(self, result: int, wanted: list[int]) -> list[int]:
        """The values that hold d(result)/d(each wanted input), by the chain rule in reverse."""
        pulls: dict[int, list[Term]] = defaultdict(list, {result: [(ONE, ONE)]})
        for value in range(result, self.inputs - 1, -1):
            if value not in pulls:
                continue
            slope, (a, b, c, d, wave) = self.total(pulls.pop(value)), self.operations[value]
            if wave == SINE:
                slope = self.total([(slope, self._record((a, b, c, d, COSINE)))])
            elif wave == COSINE:
                sine = self._record((a, b, c, d, SINE))
                slope = self.total([(slope, self.total([(MINUS_ONE, sine)]))])
            for factor, other in ((a, b), (b, a), (c, d), (d, c)):
                if factor > X:
                    pulls[factor].append((other, slope))
        return [self.total(pulls[value]) for value in wanted]

    def dealt(self, results: list[int], width: int) -> Tape:
        """Give each operation that the results need a round and a slot. The first result leads."""
        operations, round_of = self.operations, self._rounds(results, width)
        rounds: list[list[int]] = [[] for _ in range(1 + max(round_of.values()))]
        for value, at in round_of.items():
            rounds[at].append(value)
        last_read = {
            n: at for at, made in enumerate(rounds) for v in made for n in operations[v][:4]
        }
        freed = defaultdict(list)
        for value in sorted(round_of.keys() - results):
            freed[last_read[value]].append(value)
        slot_of, free, slots = list(range(len(operations))), list[int](), self.inputs + 1
        table = np.zeros((len(rounds), 6, width), np.int32)
        table[:, 4] = self.inputs  # an idle lane writes a zero that nobody reads
        for at, values in enumerate(rounds):
            for lane, value in enumerate(values):
                slot_of[value], slots = (free.pop(), slots) if free else (slots, slots + 1)
                *sources, wave = operations[value]
                table[at, :, lane] = *(slot_of[n] for n in sources), slot_of[value], wave
            free += [slot_of[value] for value in freed[at]]
        return Tape(table, round_of[results[0]] + 1, [slot_of[value] for value in results], slots)

    def _rounds(self, results: list[int], width: int) -> dict[int, int]:
        """Each needed operation's round: the first with room that follows all that it reads."""
        round_of: dict[int, int] = {}
        filled, first_open = Counter[int](), 0
        for goals in (results[:1], results):
            for value in self._needed(goals, round_of):
                sources = self.operations[value][:4]
                at = max(first_open, *(round_of.get(n, -1) + 1 for n in sources))
                while filled[at] == width:
                    at += 1
                round_of[value] = at
                filled[at] += 1
                while filled[first_open] == width:
                    first_open += 1
        return round_of

    def _needed(self, results: list[int], done: Container[int]) -> list[int]:
        """The operations that these values still wait for, the shallowest first."""
        needed, depth = set(results), dict[int, int]()
        for value in range(len(self.operations) - 1, self.inputs - 1, -1):
            if value in needed:
                needed.update(self.operations[value][:4])
        for value in sorted(needed):
            if value >= self.inputs and value not in done:
                depth[value] = 1 + max(depth.get(n, 0) for n in self.operations[value][:4])
        return sorted(depth, key=depth.__getitem__)

    def _unwrapped(self, a: int, b: int) -> Term:
        """1 times a value that is one product is that product, which may spare an operation."""
        first, second, third, _, wave = self.operations[b]
        single = a == ONE and b >= self.inputs and third == ZERO and wave == PLAIN
        return (first, second) if single else (a, b)

    def _record(self, operation: tuple[int, int, int, int, int]) -> int:
        if operation not in self._known:
            self._known[operation] = len(self.operations)
            self.operations.append(operation)
        return self._known[operation]
