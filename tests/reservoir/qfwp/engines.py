from mesoq.errors import FaultError
from mesoq.simulators.circuit import ExactEngine


class CountingEngine(ExactEngine):
    """Not the built-in engine itself, so everything takes the path that other engines take."""

    def __init__(self, fails_after=None):
        self.values = self.slopes = 0
        self.fails_after = fails_after

    def expectations(self, x, theta, readout=4):
        self.values += len(x)
        if self.fails_after is not None and self.values > self.fails_after:
            raise FaultError("the engine broke down")
        return super().expectations(x, theta, readout)

    def gradients(self, x, theta, weights):
        self.slopes += len(x)
        return super().gradients(x, theta, weights)
