"""A QFWP's training step against PennyLane's circuit alone: batch 4, five layers, one core.

python -m benchmarks.qfwp [QUBITS ...]   every size, in CPU time
python -m benchmarks.qfwp whole          only the whole command at 4 qubits, in under a minute

The model is the paper's costliest: bounded-full at a window of 64.
"""

import os
import subprocess
import sys
import tempfile
import time

import torch

from benchmarks.commands import ONE_CORE
from benchmarks.timing import best_of
from mesoq.reservoir.qfwp import QFWP
from tests.reservoir.qfwp.peer import pennylane_circuit

LAYERS, BATCH, WINDOW, VARIANT, EPOCHS = 5, 4, 64, "bounded-full", 100
STEPS_PER_EPOCH = 587  # 2,348 training windows
FORECAST = [sys.executable, "-P", "-m", "mesoq", "run", "forecast"]
PEERS = {"default.qubit": "backprop", "lightning.qubit": "adjoint"}


def cpu_seconds(rounds, call):
    return best_of(rounds, call, clock=time.process_time)[0]


def pennylane_step(qubits, readout):
    """The faster device's values and gradients, with no programmer, optimiser or evaluation."""
    x = torch.rand(BATCH, 1, dtype=torch.float64)
    theta = torch.rand(BATCH, LAYERS, qubits, dtype=torch.float64, requires_grad=True)
    circuits = [pennylane_circuit(qubits, readout, *peer) for peer in PEERS.items()]
    return min(cpu_seconds(6, lambda c=c: sum(c(x, theta)).sum().backward()) for c in circuits)


def module_step(qubits, readout):
    model = QFWP(qubits, LAYERS, VARIANT, readout=readout)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    windows, wanted = torch.rand(BATCH, WINDOW), torch.rand(BATCH)

    def steps():
        for _ in range(20):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(model(windows), wanted).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()

    return cpu_seconds(10, steps) / 20


def command(scratch, qubits, readout, epochs, cores=ONE_CORE):
    """CPU seconds of a run: start-up, training, the controls, the backtest and the report."""
    settings = {"qubits": qubits, "readout": readout, "epochs": epochs, "window": WINDOW}
    flags = [f"--{name}={value}" for name, value in (settings | {"variant": VARIANT}).items()]
    before = os.times()
    subprocess.run(
        [*FORECAST, "--recipe=paper", *flags],
        cwd=scratch,
        env=os.environ | cores,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def peak_megabytes(scratch, flags):
    """Through a small launcher, since a child of this process would count torch's memory too."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    short = ["--data=transmon:points=300", "--epochs=1", *flags.split()]
    printed = subprocess.check_output(
        [sys.executable, "-c", launcher, *FORECAST, *short], cwd=scratch
    )
    return int(printed.split()[-1]) / 1024


def whole_command():
    """From the command to the report, against the time of PennyLane's circuits for its steps."""
    peer = pennylane_step(4, 4) * EPOCHS * STEPS_PER_EPOCH
    print(f"PennyLane, the QFWP's circuits alone: {peer:.0f} s")
    with tempfile.TemporaryDirectory() as scratch:
        fixed = min(command(scratch, 4, "four", epochs=1) for _ in range(2))
        cpu = min(command(scratch, 4, "four", EPOCHS) for _ in range(3))
        (waited,) = best_of(3, lambda: command(scratch, 4, "four", EPOCHS, cores={}))
    print(f"The whole command, on {os.cpu_count()} cores: {waited:.2f} s, {peer / waited:.0f} x")
    print(f"Its CPU time: {cpu:.2f} s, {peer / cpu:.0f} x")
    print(f"Without {fixed:.2f} s of start-up and report: {peer / (cpu - fixed):.0f} x")


def main(sizes):
    with tempfile.TemporaryDirectory() as scratch:
        fixed = min(command(scratch, 4, "four", epochs=1) for _ in range(3))
        print(f"A run of one epoch, which is nearly all start-up and report: {fixed:.2f} s")
        print("read qubits  PennyLane |   a further step |     the whole run |       torch module")
        for readout in ("four", "all"):
            whole = {}
            for qubits in sizes if readout == "four" else [q for q in sizes if q > 4]:
                read = 4 if readout == "four" else qubits
                whole[qubits] = command(scratch, qubits, readout, EPOCHS)
                peer, steps = pennylane_step(qubits, read), EPOCHS * STEPS_PER_EPOCH
                further = (whole[qubits] - fixed) / (steps - STEPS_PER_EPOCH)
                ours = (further, whole[qubits] / steps, module_step(qubits, read))
                cells = " | ".join(f"{1e6 * t:6.1f} us {peer / t:6.0f} x" for t in ours)
                print(f"{readout:>4} {qubits:6} {1e3 * peer:7.1f} ms | {cells}", flush=True)
            if 14 in whole:
                ratio = (command(scratch, 100, readout, EPOCHS) - fixed) / (whole[14] - fixed)
                print(f"{readout:>4}    100 qubits: a step costs {ratio:.1f} times that of 14")
        for flags in ("--qubits=14", "--qubits=100 --readout=all", "--qubits=22 --layers=10"):
            print(f"Memory with {flags}: {peak_megabytes(scratch, flags):.0f} MB")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if sys.argv[1:] == ["whole"]:
        whole_command()
    else:
        main([int(qubits) for qubits in sys.argv[1:]] or range(4, 15))
