"""What a CUDA-Q target can do, read from CUDA-Q's own description of it before it is ever set."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML

from mesoq.errors import InputError
from mesoq.simulators.engines.cudaq_runtime import installation, require_gpu

# Analog and photonic machines, Clifford simulators and the compiler's own tests.
_NO_ROTATIONS = ("dynamics", "stim", "orca", "pasqal", "quera", "compiler-bench")
# A simulator that runs out of memory aborts the process. These states take 4 GB on a CPU, and
# 16 GB on a GPU.
_MOST_QUBITS = {"qpp": 28, "dm": 14, "custatevec": 30, "nvidia": 34, "tensornet": 1000}


@dataclass(frozen=True)
class Target:
    """A CUDA-Q target with its options, its limits, and how it treats a noise model."""

    name: str
    options: Mapping[str, Any]  # as cudaq.set_target takes them
    kind: Literal["cpu", "gpu", "processor"]
    precision: str
    most_qubits: int
    noise: Literal["ignored", "exact", "by shots"]

    @property
    def emulated(self) -> bool:
        """Whether a processor is only imitated, offline."""
        return bool(self.options.get("emulate"))


def target_named(name: str, options: Mapping[str, Any], emulate: bool) -> Target:
    """Raises InputError unless this machine can run the circuit there. Contacts no server."""
    folder = installation() / "targets"
    files = {file.stem: file for file in folder.glob("*.yml") if not file.stem.endswith("-test")}
    usable = sorted(known for known in files if not known.startswith(_NO_ROTATIONS))
    if name not in usable:
        fault = "cannot run rotations of qubits" if name in files else "does not exist"
        raise InputError(f"the CUDA-Q target {name!r} {fault}; use one of {', '.join(usable)}")
    if "emulate" in options:
        raise InputError("emulate belongs beside target, not among its options")
    described = YAML(typ="safe", pure=True).load(files[name])
    if "platform-qpu" in described.get("config", {}):
        return _processor(name, dict(options), emulate, described)
    if emulate:
        raise InputError(f"{name} is a simulator, and only a processor can be emulated")
    return _simulator(name, dict(options), described)


def _simulator(name: str, options: dict[str, Any], described: Any) -> Target:
    # CUDA-Q ignores an option that it does not know.
    choices = {
        frozenset(row["option-flags"]): row["config"]
        for row in described.get("configuration-matrix", [])
    }
    if unknown := set(options) - ({"option"} if choices else set()):
        known = "only 'option'" if choices else "no options"
        raise InputError(f"the target {name} takes {known}, not {min(unknown)!r}")
    config = described.get("config")
    if choices:
        flags = set(str(options.get("option", "")).replace(",", " ").split())
        if "fp32" not in flags:  # nvidia alone would take it
            flags.add("fp64")
        if frozenset(flags) not in choices:
            known = "; ".join(",".join(sorted(choice)) for choice in choices)
            raise InputError(f"the option of {name} is one of {known}, not {options['option']!r}")
        config = choices[frozenset(flags)]
        options = {"option": ",".join(sorted(flags))}
    backend = config["nvqir-simulation-backend"]
    precision = "fp32" if "FP32" in str(config.get("preprocessor-defines")) else "fp64"
    most = _MOST_QUBITS[backend.split("-")[0]]
    if described.get("gpu-requirements"):
        require_gpu(name)
        return Target(name, options, "gpu", precision, most, "by shots")
    return Target(name, options, "cpu", precision, most, "exact" if backend == "dm" else "ignored")


def _processor(name: str, options: dict[str, Any], emulate: bool, described: Any) -> Target:
    for argument in described.get("target-arguments", []):
        spelt = argument["key"]
        meant = argument.get("platform-arg", argument["key"])
        if spelt in options and spelt != meant:
            raise InputError(f"CUDA-Q would ignore the option {spelt!r} of {name}; use {meant!r}")
    if emulate and not _emulates_offline(name, options):
        raise InputError(
            f"emulating {name} with these options may contact a server; emulate ionq, oqc, "
            "quantinuum without a project, or iqm with a local mapping_file"
        )
    options = {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in options.items()}
    if emulate:
        most = _MOST_QUBITS["qpp"]
        return Target(name, options | {"emulate": True}, "processor", "emulated", most, "ignored")
    return Target(name, options, "processor", "hardware", 1000, "ignored")


def _emulates_offline(name: str, options: Mapping[str, Any]) -> bool:
    if name == "iqm":
        return Path(str(options.get("mapping_file", ""))).is_file()
    return name in ("ionq", "oqc") or (name == "quantinuum" and "project" not in options)
