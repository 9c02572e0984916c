# A simulated open quantum dot, as awkward as a real one: no instrument is opened.
# Its faint fluctuations lie on a steep background, and it never rests. Try `mesoq run characterize`.
instruments:
  conductor:
    type: mesoq.instruments.DotConductor
    init:
      sample: simulated dot
      cooldown: none
      dot:
        seed: 0                    # another seed is another sample
        open_e2_h: 30              # the background rises from 1 e^2/h at -1 V to this at 0 V
        fluctuation_e2_h: 0.1      # RMS; the channel `hall` has fluctuations of its own
        correlation_V: 0.018       # each gate has its own, within a third of this
        coupling: 0.2              # a gate acts on its neighbours by up to this share
        flicker_rms_V: 0.0002      # 1/f noise on each gate
        fluctuator_V: 0.001        # a charge that hops to and fro
        fluctuator_gate: 1
        fluctuator_readings: 300   # between its switches, on average
      noise_e2_h: 0.01             # standard deviation of one reading
      backlash_V: 0.0005           # between up and down sweeps
      gates:
        g1: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g2: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g3: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g4: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g5: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g6: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g7: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
        g8: {range_V: [-1, 0], operating_point_V: -0.5, swing_V: 0.15}
  circuit:
    type: mesoq.instruments.Circuit
    init:
      engine: mesoq                          # runs the QFWP; docs/how-to/engines.md has the others
