"""A wheel holds the whole package and its configs, and trains through its command outside the clone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_an_installed_wheel_trains_a_shipped_config(tmp_path):
    source, prefix = tmp_path / "source", tmp_path / "prefix"
    for name in ("hybridqnn", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed", "--prefix", prefix]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)

    (package,) = prefix.glob("**/site-packages/hybridqnn")
    modules = [{path.relative_to(top) for path in top.rglob("*.py")} for top in (package, ROOT / "hybridqnn")]
    assert modules[0] == modules[1]
    result = subprocess.run(
        [prefix / "bin" / "hybridqnn", "fit", "--config", "digits", "--trainer.max_epochs=1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "compiling the float32 kernels" in result.stderr
    assert (tmp_path / "runs/digits/version_0/checkpoints/last.ckpt").is_file()
