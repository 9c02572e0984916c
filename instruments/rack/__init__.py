"""Gate sources and lock-ins, through stock QCoDeS drivers and PyVISA."""
