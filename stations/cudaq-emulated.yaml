# A quantum processor, emulated offline: its compiler and its shots, but none of its noise.
# Without emulate, the circuits go to the provider and may cost money. A run asks first.
instruments:
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: cudaq
      target: ionq
      emulate: true
      shots: 1000
      seed: 0
