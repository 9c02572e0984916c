# The circuit in torch on an NVIDIA GPU. `mesoq run grid` then trains its cells side by side.
instruments:
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: torch
      device: cuda      # cuda:1 for a second card; cpu runs the circuit in torch without one
      precision: fp64
