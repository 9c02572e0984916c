"""The kinds of conductor: hardware, simulated and recorded."""
