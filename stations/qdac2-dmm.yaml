# A QDAC-II on the gates, and a Keysight multimeter for a two-terminal DC measurement.
# EVERY ADDRESS AND LIMIT BELOW IS AN EXAMPLE. Enter your own, then run `mesoq check`.
# docs/how-to/lab.md goes from the wiring to a first run; docs/reference/station.md lists every key.
instruments:
  conductor:
    type: mesoq.instruments.LabConductor
    init:
      sample: my sample
      cooldown: 1                  # change it with each cooldown: a run never resumes across two
      on_exit: watch               # after a run, an error or Ctrl-C: watch the gates, park or hold them

      gates:                       # all voltages are those at the sample
        g1: &gate
          source: dac.ch01.dc_constant_V
          divider: 1               # sample volts over source volts: 0.1 for a 10:1 divider
          range_V: [-0.2, 0.2]     # never left
          operating_point_V: 0     # tasks work around this voltage...
          swing_V: 0.2             # ...and at most this far from it; 0 keeps the gate fixed
          max_step_V: 0.001
          slew_V_per_s: 0.01
          park_V: 0
        g2: {<<: *gate, source: dac.ch02.dc_constant_V}   # as g1, but for the keys given here
        g3: {<<: *gate, source: dac.ch03.dc_constant_V}
        g4: {<<: *gate, source: dac.ch04.dc_constant_V}

      readout:                     # mesoq changes none of the multimeter's settings
        signal: dmm.volt           # any QCoDeS parameter; here it reads the current preamplifier
        settling_s: 0.05           # after a step; with time_constant_s and poles instead, scans fly
        offset: 0                  # the signal with no excitation: measure it, and enter it here
        gain_V_per_A: 1e7
        sign: -1                   # -1 if the preamplifier inverts
        excitation_V: 1e-4         # the DC voltage on the line; or `excitation: bias`, for the axis
        series_resistance_ohm: 3000   # filters, wires, contacts and the preamplifier's input
        extra_wait_s: 0            # for RC filters on the gate lines: five of their time constants

      # axes:                      # what else a run may set: `mesoq set bias 1e-4`, or --over
      #   bias:
      #     source: dac.ch05.dc_constant_V
      #     unit: V
      #     divider: 1e-3
      #     range: [-1e-3, 1e-3]   # at the sample, like the two below
      #     max_step: 1e-5
      #     rate_per_s: 1e-4

      references:                  # patterns that are measured again to catch drift and jumps
        interval_s: 600
        tolerance_e2_h: 0.05
        retries: 3

      interlocks:                  # these need the channels' current sensors in their low range
        leak_g1: &leak
          parameter: dac.ch01.read_current_A
          unit: A
          range: [-1e-9, 1e-9]
          action: park
          interval_s: 0.5
        leak_g2: {<<: *leak, parameter: dac.ch02.read_current_A}
        leak_g3: {<<: *leak, parameter: dac.ch03.read_current_A}
        leak_g4: {<<: *leak, parameter: dac.ch04.read_current_A}
        # fridge: {parameter: fridge.ch06.temperature, unit: K, range: [0.001, 0.5], action: hold}

  dac:
    type: qcodes_contrib_drivers.drivers.QDevil.QDAC2.QDac2
    address: TCPIP::192.0.2.10::5025::SOCKET
    init: {visalib: "@py", timeout: 5}
  dmm:
    type: qcodes.instrument_drivers.Keysight.Keysight34461A
    address: TCPIP::192.0.2.11::5025::SOCKET
    init: {visalib: "@py", timeout: 5}
  # fridge:
  #   type: qcodes.instrument_drivers.Lakeshore.LakeshoreModel372
  #   address: TCPIP::192.0.2.13::7777::SOCKET
  #   init: {visalib: "@py", timeout: 5}
