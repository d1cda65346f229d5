"""What the wheel holds. `.ci/try-install` installs it in a clean environment, and runs it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = {
    "core": "shardmill",
    "transforms": "shardmill/transforms",
    "pipelines": "shardmill/pipelines",
}


@pytest.mark.slow
def test_a_wheel_made_from_the_sdist_holds_every_source_file_and_no_other(tmp_path):
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    expected = set()
    for name, package in FOLDERS.items():
        folder = tmp_path / name
        shutil.copytree(ROOT / name, folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        expected |= {f"{package}/{path.as_posix()}" for path in files}

    # With neither --sdist nor --wheel, it makes the first and then the second from it.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True)

    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
