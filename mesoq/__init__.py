"""A lab controller that computes with mesoscopic conductors."""

from pathlib import Path

__version__ = "0.3.0"

# In a clone the subpackages lie beside this folder, and git makes no links to them on Windows.
if not Path(__file__).with_name("simulators").is_dir():
    __path__.append(str(Path(__file__).parents[1]))
