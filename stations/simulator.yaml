# A simulated disordered wire: no instrument is opened.
# `mesoq init` starts a file for a rack, and docs/reference/station.md lists every key.
instruments:
  conductor:
    type: mesoq.instruments.ScatteringConductor
    init:
      sample: simulated wire
      cooldown: none
      wire:
        modes: 30
        impurities: 10
        mean_free_path: 33.333333333333336   # 100/3 impurity spacings; at least modes - 1
        seed: 0                              # another seed is another sample
        # coherence_length: 100              # adds decoherence, in the units of mean_free_path
      noise_e2_h: 0.002                      # standard deviation of one reading
      gates:
        g1: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}
        g2: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}
        g3: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}
        g4: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: mesoq                          # runs the QFWP; docs/how-to/engines.md has the others
