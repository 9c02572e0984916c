# The QFWP's circuit on CUDA-Q's state-vector simulator: exact, in double precision.
# docs/how-to/engines.md lists every key.
instruments:
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: cudaq
      target: qpp-cpu
