"""Turn the circuit's shape, once, into a short program of sums and products.

Carry O = sum_r w_r Z_r backwards through the circuit, with each qubit's operator written X^x Z^z.
A CNOT then only permutes: it adds the control's x to the target's, and the target's z to the
control's. RY(a) leaves I and XZ alone, and maps Z -> Z cos a - X sin a and X -> X cos a + Z sin a.
On |+> at the start, I and X give 1 and the other two give 0.

Two bits cross between neighbouring qubits in each layer, so the sum over all operator paths can be
taken one qubit at a time, at a cost linear in their number. Most partial sums are zero or reach no
result. The walk below records those that remain.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mesoq.simulators.engine import Shape
from mesoq.typing import Integers

ZERO, ONE = 0, 1  # the two nodes that every program starts from
UNIT, ABSENT = 0, -1  # the factor 1, and the factor of a term that is not there


class Plan(NamedTuple):
    """node[i] = factor[f] node[a] + factor[g] node[b], with (f, g) fixed within each block.

    The factors are 1; then cos, sin and -sin of each angle; then the weights w_r. The angles are
    those of the light cone, layer by layer, and then the inputs. The last node is <O>.
    """

    blocks: NDArray[np.int32]  # (blocks, 3): f, g, one past the block's last node
    sources: NDArray[np.uint32]  # (nodes, 2): a, b


@lru_cache(maxsize=8)
def plan_circuit(shape: Shape) -> Plan:
    """The plan that computes <O> for circuits of this shape."""
    _, qubits, readout, features = shape
    widths = shape.cone_widths()
    angles = sum(widths) + features
    tape = _Tape()
    # Axes: whether a Z_r has been placed; x; z; bits from the left; bits for the right.
    edge: Integers = np.array([[ONE], [ZERO]], np.int32)
    for qubit in range(min(qubits, widths[0] + 2)):
        nodes: Integers = np.zeros((2, 2, 2, edge.shape[1], 1), np.int32)
        nodes[:, 0, 0, :, 0] = edge
        if qubit < readout:
            weight = 1 + 3 * angles + qubit
            nodes[1, 0, 1] = tape.combine(weight, nodes[0, 0, 0], UNIT, nodes[0, 1, 1])
        if qubit >= readout - 1:
            nodes[0] = ZERO
        for gate, angle in gates_of(qubit, shape):
            if gate == "rotation":
                cos, sin, minus_sin = range(1 + 3 * angle, 4 + 3 * angle)
                x, z = nodes[:, 1, 0].copy(), nodes[:, 0, 1].copy()
                nodes[:, 1, 0] = tape.combine(cos, x, minus_sin, z)
                nodes[:, 0, 1] = tape.combine(cos, z, sin, x)
            else:
                nodes = _as_control(nodes) if gate == "control" else _as_target(nodes, tape)
        edge = tape.combine(UNIT, nodes[:, 0, 0, 0], UNIT, nodes[:, 1, 0, 0])
    return tape.pruned(int(edge[1, 0]))


def gates_of(qubit: int, shape: Shape) -> Iterator[tuple[str, int]]:
    """What one qubit meets inside the light cone, from the end of the circuit to its start."""
    qubits = shape.qubits
    widths = shape.cone_widths()
    features = shape.features
    for layer, width in reversed(list(enumerate(widths))):
        if qubit < width:
            yield "rotation", sum(widths[:layer]) + qubit
        # In the first layer a CNOT does nothing unless its target carries an input.
        reach = min(qubits if layer else features, width + 2 - width % 2)
        for control in sorted((qubit - 1, qubit), key=lambda first: first % 2 == 0):
            if 0 <= control < reach - 1:
                yield "control" if control == qubit else "target", 0
    if qubit < features:
        yield "rotation", sum(widths) + qubit


def _as_control(nodes: Integers) -> Integers:
    """Send x to the right, for each value of the z that will come back."""
    sent = np.zeros((*nodes.shape, 2, 2), np.int32)
    for x in (0, 1):
        sent[:, x, ..., x, 0] = nodes[:, x]
        sent[:, x, ..., x, 1] = nodes[:, x, ::-1]
    return sent.reshape(*nodes.shape[:4], -1)


def _as_target(nodes: Integers, tape: "_Tape") -> Integers:
    """Take the x from the left, and keep the paths that assumed this qubit's z."""
    split = nodes.reshape(2, 2, 2, 2, 2, -1, nodes.shape[-1])
    agreed = np.stack([split[:, :, z, :, z] for z in (0, 1)], axis=2)
    return tape.combine(UNIT, agreed[:, :, :, 0], UNIT, agreed[:, ::-1, :, 1])


class _Tape:
    def __init__(self) -> None:
        self.blocks: list[tuple[int, int, int, Integers]] = []
        self.size = 2

    def combine(self, f: int, a: Integers, g: int, b: Integers) -> Integers:
        """The nodes that hold factor[f] a + factor[g] b."""
        nodes = np.zeros(a.shape, np.int32)
        has_a, has_b = a != ZERO, b != ZERO
        both = has_a & has_b
        nodes[both] = self._record(f, a[both], g, b[both])
        for factor, term, alone in ((f, a, has_a & ~both), (g, b, has_b & ~both)):
            kept = term[alone]
            nodes[alone] = kept if factor == UNIT else self._record(factor, kept, ABSENT, 0 * kept)
        return nodes

    def _record(self, f: int, a: Integers, g: int, b: Integers) -> Integers:
        if f == g:
            a, b = np.minimum(a, b), np.maximum(a, b)
        pairs, index = np.unique(a.astype(np.int64) << 32 | b, return_inverse=True)
        first = self.size
        if pairs.size:
            self.blocks.append(
                (f, g, first, np.stack(np.divmod(pairs, 1 << 32), 1, dtype=np.int32))
            )
            self.size += pairs.size
        return first + index

    def pruned(self, result: int) -> Plan:
        needed = np.zeros(self.size, bool)
        needed[[ZERO, ONE, result]] = True
        kept = []
        for f, g, first, pairs in reversed(self.blocks):
            used = pairs[needed[first : first + len(pairs)]]
            if used.size:
                needed[used] = True
                kept.append((f, g, used))
        f_all, g_all, sources = zip(*reversed(kept), strict=True)
        stops = 2 + np.cumsum([len(pairs) for pairs in sources])
        renumbered = (np.cumsum(needed, dtype=np.uint32) - 1)[np.concatenate(sources)]
        blocks = np.stack([f_all, g_all, stops], axis=1, dtype=np.int32)
        return Plan(blocks, np.concatenate([np.zeros((2, 2), np.uint32), renumbered]))
