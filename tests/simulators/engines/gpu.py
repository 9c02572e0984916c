from importlib.util import find_spec

import pytest
import torch

from mesoq.simulators.engines.cudaq_runtime import library


def has_gpu(engine):
    return torch.cuda.is_available() if engine == "torch" else library().num_available_gpus() > 0


def needs_gpu(engine):
    if not find_spec(engine):
        pytest.skip(f"{engine} is not installed")
    if not has_gpu(engine):
        pytest.skip(f"{engine} finds no NVIDIA GPU on this machine")
