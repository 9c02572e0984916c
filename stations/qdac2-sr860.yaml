# A QDAC-II on the gates, and two SR860 lock-ins for a four-terminal measurement.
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

      readout:                     # mesoq reads the lock-ins' settings, and changes none
        lockin: lockin             # excites the sample, and reads the current preamplifier
        gain_V_per_A: 1e7
        sign: -1                   # -1 if the preamplifier inverts
        voltage: {lockin: probes, gain: 100}   # reads the voltage probes, through this gain
        settle_to: 0.01            # wait until the filter has forgotten all but this share
        extra_wait_s: 0            # for RC filters on the gate lines: five of their time constants

      # trigger: {port: 1}         # a cable from this trigger output to both lock-ins: hardware timing

      # axes:                      # what else a run may set: `mesoq set field 0.5`, or --over
      #   field: {source: magnet.field, unit: T, range: [-1, 1]}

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
  lockin:
    type: qcodes.instrument_drivers.stanford_research.SR860
    address: TCPIP::192.0.2.11::INSTR
    init: {visalib: "@py", timeout: 5}
  probes:
    type: qcodes.instrument_drivers.stanford_research.SR860
    address: TCPIP::192.0.2.12::INSTR
    init: {visalib: "@py", timeout: 5}
  # fridge:
  #   type: qcodes.instrument_drivers.Lakeshore.LakeshoreModel372
  #   address: TCPIP::192.0.2.13::7777::SOCKET
  #   init: {visalib: "@py", timeout: 5}
  # magnet:
  #   type: qcodes.instrument_drivers.american_magnetics.AMIModel430
  #   address: TCPIP::192.0.2.14::7180::SOCKET
  #   init: {visalib: "@py", timeout: 5}
