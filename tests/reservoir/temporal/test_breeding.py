import numpy as np

from mesoq.instruments import find_station, open_conductor
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.temporal.model import Mixing, RowMethod


def test_bred_mixes_pass_less_of_the_readings_noise_to_new_rows():
    with open_conductor(find_station(None)) as conductor:
        device = CalibratedDevice.prepare(Probe.of(conductor), PatternChoice(max_patterns=1700))
    inputs = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    task = Task.in_time(inputs, inputs[:, :1] * inputs[:, 1:2] + inputs[:, 2:], 2500)
    method = RowMethod(Settings(device.choice, device.probe.gates, nodes=400))
    responder = device.responders()["device"]
    drawn = [
        method.grown(task, task.splits[0], responder, 400, Mixing(0, gain))[1][2500:]
        for gain in (0.25, 0.5, 1.0)
    ]
    least = min(np.std(outputs - task.targets[2500:]) for outputs in drawn)
    fit = method.fit(task, {"device": responder})["device"]
    assert np.std(fit.test - task.targets[2500:]) < 0.7 * least
