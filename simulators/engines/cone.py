"""The qubits that an engine must keep for the ones that are read."""

from mesoq.simulators.engine import Shape


def reach(rotated: int, shape: Shape) -> int:
    """How many qubits one layer's CNOTs link to the first ``rotated`` ones."""
    return min(shape.qubits, rotated + 2 - rotated % 2)


def width(shape: Shape) -> int:
    """All start in |+>, which a CNOT leaves alone in its target, so only inputs widen the cone."""
    first = shape.cone_widths()[0]
    return max(first, min(shape.features, reach(first, shape)))
