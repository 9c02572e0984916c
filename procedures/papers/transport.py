"""The transport paper, redone on simulated samples for ``mesoq reproduce``."""

from typing import Any

import numpy as np

from mesoq.procedures.context import Run
from mesoq.procedures.outcome import Outcome, Table
from mesoq.procedures.papers.claims import Findings
from mesoq.procedures.papers.transport_curves import curve_findings, decoherence_findings
from mesoq.procedures.papers.transport_speech import speech_findings
from mesoq.procedures.transport.figures.scan import scan_figure
from mesoq.procedures.transport.narma import trace_figure
from mesoq.procedures.transport.scan import PAPERS_NOISE_E2_H, PAPERS_SWING_V
from mesoq.procedures.transport.speech import Speech
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.study import STEPS, Study
from mesoq.reservoir.task import Settings
from mesoq.reservoir.temporal.encodings import Bits
from mesoq.reservoir.temporal.narma import NarmaSeries, draw_narma
from mesoq.reservoir.temporal.scans import Ladder, counts_up_to, narma_outputs, narma_scorer
from mesoq.simulators import Wire

_GATES = (4, 4, 5)
# For each sample: its figure, its training and test NRMSE, and its training and test NMSE.
_PUBLISHED = [
    ("4", 0.043, 0.047, 0.0038, 0.0042),
    ("6", 0.044, 0.044, 0.0038, 0.0038),
    ("7", 0.044, 0.044, 0.0038, 0.0038),
]
_CLOSE = 0.1  # the share within which two errors count as alike
_OTHERS = [
    ("The paper", "0.043", "0.0038"),
    ("NMR spin ensemble", None, "1e-6 to 1e-5"),
    ("IBM quantum platforms", "0.11", None),
    ("Memristors", None, "0.00361"),
    ("Ion-gating reservoir", None, "0.020"),
    ("HZO ion dynamic transistor", "0.0964", None),
]


def reproduce(run: Run, speech: Speech, seed: int, quick: bool) -> Outcome:
    """Every figure and table of the paper, with its claims beside our values and the controls."""
    found = Findings()
    wires = [Wire(gates=gates, seed=3 * seed + n) for n, gates in enumerate(_GATES)]
    probes = [Probe.simulated(wire, PAPERS_SWING_V, PAPERS_NOISE_E2_H, seed) for wire in wires]

    def ladders(voltages: int) -> list[Ladder]:
        choice = PatternChoice("pixels", passes=4, voltages=voltages, seed=seed)
        return [Ladder(CalibratedDevice.prepare(probe, choice)) for probe in probes]

    curve_findings(wires[0].seed, found)
    speech_findings(run, speech, ladders(2 if quick else 40), found)
    series = draw_narma(2, 2000 if quick else 40_000, PatternChoice(seed=seed).rng("narma"))
    rows = _narma_findings(run, series, ladders(40 if quick else 100), found)
    with run.progress("NARMA2, masked", STEPS) as advance:
        device = CalibratedDevice.prepare(probes[0], PatternChoice(seed=seed))
        study = Study.of(series.task(40), Settings(device.choice, 4), device, advance)
    for name, fit in study.answers.items():
        rows[f"mesoq, masked: {name}"] = series.scores(series.outputs(fit))
    decoherence_findings(run, wires[0].seed, quick, found)

    differing = sum(claim["verdict"] != "agrees" for claim in found.claims)
    claims = sorted(found.claims, key=lambda claim: claim["where"])
    return Outcome(
        summary=[
            "Transport paper: cut down too far to compare with the published values."
            if quick
            else f"Transport paper: {len(claims) - differing} of {len(claims)} published values "
            "agree, and the table says where the others differ.",
            speech.describe(),
            "Every score here is resampled from a simulated table.",
            "The paper gives no wave numbers and no unit of V, so its curves match in kind only.",
            "Its NRMSE matches ours as a share of the range, and not in the standard deviations "
            "that its equation 5 defines.",
        ],
        metrics={},
        details={"transport": {"claims": claims, "wire_seeds": [wire.seed for wire in wires]}},
        figures=sorted(found.figures, key=lambda figure: figure.name),
        tables=[
            Table(
                "transport-claims",
                "The transport paper's values beside ours and the controls, which it lacks.",
                {column: [claim[column] for claim in claims] for column in claims[0]},
            ),
            _table_one(rows),
        ],
    )


def _narma_findings(
    run: Run, series: NarmaSeries, ladders: list[Ladder], found: Findings
) -> dict[str, dict[str, float]]:
    scorer = narma_scorer(series)
    table_rows: dict[str, dict[str, float]] = {}
    for ladder, row in zip(ladders, _PUBLISHED, strict=True):
        number, train_nrmse, test_nrmse, train_nmse, test_nmse = row
        sample = f"{ladder.bits} gates"
        counts = counts_up_to(len(ladder.amplitudes_V))
        with run.progress(f"NARMA2, figure {number}", len(counts)) as advance:
            rows = ladder.against_count(scorer, counts, advance)
        outputs = narma_outputs(series, ladder.responders(ladder.spread(40)), ladder.bits)
        found.show(trace_figure(series, outputs), f"{number}a", f"{sample}, 40 voltages. ")
        found.show(scan_figure({sample: rows}, "voltages", "test_nrmse_range"), f"{number}b")
        scores = {name: series.scores(output) for name, output in outputs.items()}
        table_rows = table_rows or {f"mesoq, pixels: {name}": row for name, row in scores.items()}
        floor = series.floor(Bits(ladder.bits, 1, threshold=0.25))
        for key, quantity, published in (
            ("train_nrmse_range", "training RMSE over the range", train_nrmse),
            ("test_nrmse_range", "test RMSE over the range", test_nrmse),
            ("test_nrmse", "test NRMSE by equation 5", test_nrmse),
            ("train_nmse", "training NMSE by equation 6", train_nmse),
            ("test_nmse", "test NMSE by equation 6", test_nmse),
        ):
            values = {name: row[key] for name, row in scores.items()}
            why = f"the floor for {ladder.bits} bits is {floor[key]:.2g}"
            found.compare(f"Fig. {number}b", quantity, published, values, _CLOSE * published, why)
        errors = np.array([row["device_test_nrmse"] for row in rows])
        enough = {"device": counts[int(np.argmax(errors < (1 + _CLOSE) * errors.min()))]}
        needed = 20 if ladder.bits == 5 else 10
        why = f"{1 << ladder.bits} words take about as many independent features"
        quantity = "voltages at which the error saturates, to 10%"
        found.compare(f"Fig. {number}b", quantity, needed, enough, needed / 2, why)
    return table_rows


def _table_one(ours: dict[str, dict[str, float]]) -> Table:
    keys = ("test_nrmse", "test_nrmse_range", "test_nmse")
    rows: list[tuple[Any, ...]] = [(name, nrmse, None, None, nmse) for name, nrmse, nmse in _OTHERS]
    rows += [(name, None, *(row[key] for key in keys)) for name, row in ours.items()]
    headers = ("system", "NRMSE as published", "NRMSE", "RMSE over the range", "NMSE")
    return Table(
        "transport-table-1",
        "Table 1: NARMA2. Other systems are quoted as the paper gives them; their inputs and "
        "their norms may differ.",
        dict(zip(headers, zip(*rows, strict=True), strict=True)),
    )
