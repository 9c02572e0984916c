"""What can be made to go wrong."""

# These strike one reply of one instrument.
REPLY_FAULTS = ("late", "garbled", "dropped", "reset", "greeting")

KINDS = {
    "late": "a reply comes after the timeout",
    "garbled": "a reply arrives damaged",
    "dropped": "a reply never comes",
    "reset": "the connection is reset",
    "greeting": "a line that nobody asked for comes before a reply",
    "silent": "the instrument never answers again",
    "overload": "one reading overloads the lock-in's input",
    "unlock": "the reference is lost for one reading",
    "stuck": "a source ignores every write from now on",
    "restart": "a source is power-cycled, and its outputs fall to zero",
    "jump": "a charge jump shifts every gate",
    "leak": "every gate leaks 10 nA from now on",
    "warm": "the fridge warms to 4 K",
}
