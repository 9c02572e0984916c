"""The circuit on any CUDA-Q target, with gradients by parameter shift.

d<Z> / d angle = (<Z>(angle + pi / 2) - <Z>(angle - pi / 2)) / 2, with or without noise.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError, InputError
from mesoq.simulators.engine import Description, Shape, checked_batch, checked_weights
from mesoq.simulators.engines import cudaq_circuit as circuit
from mesoq.simulators.engines.cudaq_circuit import Noise
from mesoq.simulators.engines.cudaq_runtime import on_target
from mesoq.simulators.engines.cudaq_target import target_named
from mesoq.simulators.engines.lasting_thread import on_lasting_thread
from mesoq.typing import Floats

MAX_SHOTS = 10_000_000
MAX_ANGLES = 10_000
AT_ONCE = 1024  # circuits in one call, whose results CUDA-Q holds together


class CudaqEngine:
    """Holds settings only, so it can be copied and sent to workers; kernels cannot."""

    def __init__(
        self,
        target: str = "qpp-cpu",
        options: Mapping[str, Any] | None = None,
        shots: int | None = None,
        noise: Noise | None = None,
        emulate: bool = False,
        seed: int = 0,
    ) -> None:
        if shots is not None and not (shots == int(shots) and 1 <= shots <= MAX_SHOTS):
            raise InputError(f"shots must be a whole number from 1 to {MAX_SHOTS:,}, not {shots}")
        self.target = target_named(target, options or {}, emulate)
        self.shots = None if shots is None else int(shots)
        self.noise = noise or Noise()
        if self.target.kind == "processor" and shots is None:
            raise InputError(f"{target} is a processor, and needs a number of shots")
        if self.target.noise == "ignored" and str(self.noise):
            raise InputError(f"the target {target} ignores a noise model; use density-matrix-cpu")
        if self.target.noise == "by shots" and self.noise.on_gates and shots is None:
            raise InputError(f"{target} draws its noise shot by shot, and needs a number of shots")
        self.reseed(seed)

    def reseed(self, seed: int | Sequence[int]) -> None:
        """Start the shots' random numbers afresh."""
        self._random = np.random.default_rng(seed)

    def describe(self) -> Description:
        """The target, its precision, the shots and the noise."""
        target = self.target
        return Description(
            engine="cudaq",
            target=target.name,
            precision=target.precision,
            shots=self.shots,
            noise=str(self.noise) or None,
            processor=target.kind == "processor",
        )

    def circuits(self, shape: Shape) -> tuple[int, int]:
        """One circuit for a value, and two for each angle of a gradient. Checks the limits."""
        shape.check()
        if shape.layers * shape.readout > MAX_ANGLES or sum(shape.cone_widths()) > MAX_ANGLES:
            raise InputError(f"the CUDA-Q engine takes at most {MAX_ANGLES:,} angles")
        if shape.width() > self.target.most_qubits:
            raise InputError(
                f"the target {self.target.name} takes at most {self.target.most_qubits} qubits, "
                f"and {shape.width()} lie in the light cone of those that are read"
            )
        return 1, 2 * (sum(shape.cone_widths()) + circuit.inputs_kept(shape))

    def expectations(self, x: ArrayLike, theta: ArrayLike, readout: int = 4) -> Floats:
        """<Z_r> of the first qubits, as (n, readout)."""
        inputs, angles, shape = checked_batch(x, theta, readout)
        self.circuits(shape)
        return self._run(circuit.arguments(inputs, angles, shape), shape)

    def gradients(
        self, x: ArrayLike, theta: ArrayLike, weights: ArrayLike
    ) -> tuple[Floats, Floats]:
        """Derivatives of sum_r weights[n, r] <Z_r>, shaped like x and like theta."""
        factors = checked_weights(weights, theta)
        inputs, angles, shape = checked_batch(x, theta, factors.shape[1])
        count = self.circuits(shape)[1] // 2
        shifts = np.pi / 2 * np.vstack([np.eye(count), -np.eye(count)])
        slopes = np.zeros((len(inputs), count))
        for n, row in enumerate(circuit.arguments(inputs, angles, shape)):
            shifted = self._run(row + shifts, shape) @ factors[n]
            slopes[n] = (shifted[:count] - shifted[count:]) / 2
        by_x = np.zeros(inputs.shape)
        by_theta = np.zeros(angles.shape)
        kept = shape.cone().sum()
        by_theta[:, shape.cone()] = slopes[:, :kept]
        by_input = slopes[:, :1] if shape.features == 1 else slopes[:, kept:]
        by_x[:, : by_input.shape[1]] = by_input
        return by_x.reshape(np.shape(x)), by_theta

    @on_lasting_thread
    def _run(self, rows: Floats, shape: Shape) -> Floats:
        target = self.target
        values = np.empty((len(rows), shape.readout))
        # An emulator starts each circuit from the same seed. Shared shot noise would cancel in a
        # gradient, so each of its circuits gets a seed of its own.
        size = 1 if target.emulated else AT_ONCE
        with on_target(target.name, target.options, keep=target.kind != "processor") as cudaq:
            kernel = circuit.kernel_for(shape, bool(self.shots), f"{target.name} {target.options}")
            noise = circuit.noise_model(self.noise) if self.noise.on_gates else None
            read = self._sample if self.shots else self._observe
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                values[part] = read(cudaq, kernel, rows[part], shape.readout, noise)
        if not (np.abs(values) <= 1.001).all():
            raise FaultError(f"the target {target.name} returned a <Z> outside -1 to 1")
        return values

    def _observe(self, cudaq: Any, kernel: Any, rows: Floats, readout: int, noise: Any) -> Floats:
        total, terms = circuit.observables(readout)
        results = cudaq.observe(kernel, total, rows, noise_model=noise)
        values: Floats = np.array(
            [[result.expectation(term) for term in terms] for result in results]
        )
        return values * (1 - 2 * self.noise.readout)

    def _sample(self, cudaq: Any, kernel: Any, rows: Floats, readout: int, noise: Any) -> Floats:
        """Every Z comes from the same shots; observe would run the circuit once for each."""
        cudaq.set_random_seed(int(self._random.integers(1, 2**31)))
        values = np.empty((len(rows), readout))
        results = cudaq.sample(kernel, rows, shots_count=self.shots, noise_model=noise)
        for n, result in zip(range(len(rows)), results, strict=True):
            counts = dict(result.items())
            if {len(bits) for bits in counts} != {readout}:
                raise FaultError(f"the target {self.target.name} returned no {readout}-bit samples")
            is_one = np.frombuffer("".join(counts).encode(), np.uint8) == ord("1")
            shots = sum(counts.values())
            ones = np.array(list(counts.values())) @ is_one.reshape(-1, readout)  # qubit 0 is left
            if flip := self.noise.readout:
                ones = self._random.binomial(ones, 1 - flip) + self._random.binomial(
                    shots - ones, flip
                )
            values[n] = 1 - 2 * ones / shots
        return values
