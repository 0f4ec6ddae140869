import subprocess
import sys

SCRIPT = """
from numba.core import caching
caching.CacheImpl._locator_classes = []  # as where no folder can be written to
import hybridqnn as hq
assert hq.QuantumLayer(hq.Circuit(1).x(0))().item() == -1
"""


def test_kernels_compile_where_no_cache_can_be_kept():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0 and "NUMBA_CACHE_DIR" in result.stderr, result.stderr
