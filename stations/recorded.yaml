# Replays the readings of an earlier run: no instrument is opened.
# The sample, its gates and their limits come from that run.
instruments:
  conductor:
    type: mesoq.instruments.RecordedConductor
    init:
      run: runs/my-run   # its folder; a relative path starts at this file
