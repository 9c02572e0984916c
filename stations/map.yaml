# A map that you have measured, as a sample: no instrument is opened.
# Its gates swing over the whole map, which is smoothed to what its noise supports.
instruments:
  conductor:
    type: mesoq.instruments.MappedConductor
    init:
      data: my-map.csv     # one row for each point; a relative path starts at this file
      gates: [0, 1]        # the columns of the two gates, by name or by position from zero
      signal: 2            # the column that was measured
      scale_V: 1.0e-3      # volts for each unit of the gates' columns
      scale_e2_h: 1.0      # e^2/h for each unit of the signal
      # noise_e2_h: 0.01   # of one reading; by default, the map's own
      # format: {sheet: Map, missing: "-999"}   # the table flags of `mesoq run learn`, if the file needs any
