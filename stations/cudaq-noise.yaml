# Shots and noise on CUDA-Q's density-matrix simulator. Each qubit costs four times the last, so
# train on the built-in engine and score here:
#   mesoq run score --model DIR --station stations/cudaq-noise.yaml
instruments:
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: cudaq
      target: density-matrix-cpu
      shots: 1000
      seed: 0
      noise:                # probabilities; examples, not those of any processor
        one_qubit: 0.0005   # depolarising, after each H and RY
        two_qubit: 0.005    # depolarising, after each CNOT
        readout: 0.01       # a bit is read wrongly
