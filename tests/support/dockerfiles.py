"""Reads the files in deploy/ with Docker's own parser."""

import shutil
from pathlib import Path

import dockerfile

ROOT = Path(__file__).resolve().parents[2]


def instructions(name: str, kind: str) -> list:
    parsed = dockerfile.parse_file(str(ROOT / "deploy" / name))
    return [each for each in parsed if each.cmd.upper() == kind]


def copy_as_docker_would(name: str, image: Path) -> Path:
    """Carries out the COPYs from the project under `image`. Returns the folder of the RUN."""
    here = found = image
    for each in dockerfile.parse_file(str(ROOT / "deploy" / name)):
        kind = each.cmd.upper()
        if kind == "WORKDIR":
            (here := image / each.value[0].lstrip("/")).mkdir(parents=True)
        elif kind == "RUN":
            found = here
        elif kind == "COPY" and not each.flags:
            *sources, target = each.value
            for source in (ROOT / source for source in sources):
                if source.is_dir():
                    caches = shutil.ignore_patterns("__pycache__")
                    shutil.copytree(source, here / target, ignore=caches)
                else:
                    shutil.copy(source, here / target)
    return found
