# One Yokogawa GS200 for each gate, and an SR830 lock-in for a two-terminal measurement.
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
          source: dac1.voltage     # in voltage mode, its output on, its range chosen by you
          divider: 1               # sample volts over source volts: 0.1 for a 10:1 divider
          range_V: [-0.2, 0.2]     # never left
          operating_point_V: 0     # tasks work around this voltage...
          swing_V: 0.2             # ...and at most this far from it; 0 keeps the gate fixed
          max_step_V: 0.001
          slew_V_per_s: 0.01
          park_V: 0
        g2: {<<: *gate, source: dac2.voltage}   # as g1, but for the keys given here
        g3: {<<: *gate, source: dac3.voltage}
        g4: {<<: *gate, source: dac4.voltage}

      readout:                     # mesoq reads the lock-in's settings, and changes none
        lockin: lockin             # excites the sample, and reads the current preamplifier
        gain_V_per_A: 1e7
        sign: -1                   # -1 if the preamplifier inverts
        excitation_divider: 1e-5   # volts on the line over volts at the sine output
        series_resistance_ohm: 3000   # filters, wires, contacts and the preamplifier's input
        settle_to: 0.01            # wait until the filter has forgotten all but this share
        extra_wait_s: 0            # for RC filters on the gate lines: five of their time constants

      references:                  # patterns that are measured again to catch drift and jumps
        interval_s: 600
        tolerance_e2_h: 0.05
        retries: 3

      # interlocks:                # on any parameter of any instrument below
      #   fridge: {parameter: fridge.ch06.temperature, unit: K, range: [0.001, 0.5], action: hold}

  dac1: &dac                       # an address is any VISA resource, such as GPIB0::1::INSTR
    type: qcodes.instrument_drivers.yokogawa.YokogawaGS200
    address: TCPIP::192.0.2.21::INSTR
    init: {timeout: 5}
  dac2: {<<: *dac, address: "TCPIP::192.0.2.22::INSTR"}
  dac3: {<<: *dac, address: "TCPIP::192.0.2.23::INSTR"}
  dac4: {<<: *dac, address: "TCPIP::192.0.2.24::INSTR"}
  lockin:
    type: qcodes.instrument_drivers.stanford_research.SR830
    address: GPIB0::8::INSTR       # GPIB needs its maker's VISA library
    init: {timeout: 5}             # on RS-232, add terminator: "\r"
  # fridge:
  #   type: qcodes.instrument_drivers.Lakeshore.LakeshoreModel372
  #   address: TCPIP::192.0.2.13::7777::SOCKET
  #   init: {visalib: "@py", timeout: 5}
