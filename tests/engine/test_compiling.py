import errno
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import hybridqnn as hq
from hybridqnn.engine.cpu.compiling import execute

SCRIPT = """
from numba.core import caching
caching.CacheImpl._locator_classes = []  # as where no folder can be written to
import hybridqnn as hq
assert hq.QuantumLayer(hq.Circuit(1).x(0))().item() == -1
"""


def test_kernels_compile_where_no_cache_can_be_kept():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0 and "NUMBA_CACHE_DIR" in result.stderr, result.stderr


def test_a_full_disk_names_the_folder_of_the_kernels(monkeypatch):
    monkeypatch.setattr(execute, "compile", Mock(side_effect=OSError(errno.ENOSPC, "")))
    with pytest.raises(OSError, match=f"cannot write {re.escape(execute.stats.cache_path)}: No space"):
        hq.QuantumLayer(hq.Circuit(1).h(0))()


def test_a_change_to_any_kernel_misses_the_cache(tmp_path):
    """As after `git pull` in an editable install. Numba files its cache under the entry point's name."""
    shutil.copytree(
        Path(hq.__file__).parent, tmp_path / "hybridqnn", ignore=shutil.ignore_patterns("__pycache__")
    )
    with open(tmp_path / "hybridqnn/engine/cpu/op_kernels.py", "a") as file:
        file.write("_RUN = 8\n")
    script = "from hybridqnn.engine.cpu.compiling import execute; print(execute._cache._impl.filename_base)"
    changed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert changed.stdout.startswith("team.execute"), changed.stderr
    assert changed.stdout.strip() != execute._cache._impl.filename_base
