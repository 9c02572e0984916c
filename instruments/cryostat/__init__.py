"""Virtual instruments on loopback sockets, with a simulated sample behind them."""

from mesoq.instruments.cryostat.faults import KINDS as FAULT_KINDS
from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.instruments.cryostat.virtual import VirtualCryostat

__all__ = ["FAULT_KINDS", "CryostatOptions", "VirtualCryostat"]
