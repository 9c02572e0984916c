"""What can be made to go wrong."""

REPLY_FAULTS = ("late", "garbled", "dropped", "reset", "greeting")  # each strikes one reply
WRITE_FAULTS = ("delayed", "lost")  # each strikes one command that moves something
LINK_FAULTS = (*REPLY_FAULTS, *WRITE_FAULTS, "silent", "closed")
SAMPLE_FAULTS = ("jump", "leak")

KINDS = {
    "late": "a reply comes after the timeout",
    "garbled": "a reply arrives damaged",
    "dropped": "a reply never comes",
    "reset": "the connection is reset",
    "greeting": "a line that nobody asked for comes before a reply",
    "delayed": "a write and all behind it are held up, and arrive later",
    "lost": "a write never arrives",
    "silent": "the instrument never answers again",
    "closed": "the instrument hangs up on every client from now on",
    "overload": "one reading overloads the readout's input",
    "unlock": "the reference is lost for one reading",
    "phase": "a lock-in's phase is set to 40 degrees",
    "own_reference": "the second lock-in runs on its own oscillator",
    "ratio": "an SR860's ratio function is switched on",
    "dc_level": "an SR860 adds 5 V to its sine output",
    "notch": "an SR830's line notches are switched on",
    "stuck": "a source ignores every write from now on",
    "restart": "a source is power-cycled, and its outputs fall to zero",
    "armed": "a sine wave on the first gate waits for a trigger",
    "numb": "the current sensors read 2 nA, whatever flows",
    "unplugged": "the trigger cable carries nothing from now on",
    "missed_trigger": "one trigger never reaches the lock-ins",
    "extra_trigger": "one trigger reaches the lock-ins twice",
    "quench": "the magnet quenches",
    "persistent": "the magnet's switch goes cold",
    "jump": "a charge jump shifts every gate",
    "leak": "every gate leaks 10 nA from now on",
    "warm": "the fridge warms to 4 K",
}
