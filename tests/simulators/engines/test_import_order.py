import subprocess
import sys

PROGRAM = """
import sys
from mesoq.simulators.engines.cudaq_runtime import library
library()
print(sys.modules["triton"].came_first)
"""


def test_triton_is_loaded_before_cudaq(tmp_path):
    """Torch's CPU build has no Triton, so a stand-in notes the order."""
    (tmp_path / "triton.py").write_text('import sys\ncame_first = "cudaq" not in sys.modules\n')
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == "True", done.stderr
