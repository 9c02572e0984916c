# CUDA-Q's state-vector simulator on an NVIDIA GPU: exact, in double precision.
instruments:
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: cudaq
      target: nvidia
      options: {option: fp64}   # or fp32
