import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.servers import (  # noqa: E402, F401  (fixtures)
    bucket,
    gs_bucket,
    quick_retries,
    running_servers,
    s3_bucket,
    servers,
    site,
)
from support.workspace import Workspace  # noqa: E402  (after the line above, for readable asserts)

SHARED = Path(__file__).resolve().parents[2] / "shared"


def _shared_folder(name: str) -> Path:
    folder = SHARED / name
    if not folder.is_dir():
        reason = f"../shared/{name} is not beside the checkout"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session")
def public_data() -> Path:
    """The folder of real public files, which belong to their publishers."""
    return _shared_folder("data")


@pytest.fixture(scope="session")
def public_archives() -> Path:
    """More of them, in the forms in which they are published."""
    return _shared_folder("archives")


@pytest.fixture(scope="session")
def reference_data() -> Path:
    """The folder of answers recorded from other libraries."""
    return _shared_folder("reference")


@pytest.fixture
def workspace(tmp_path_factory) -> Workspace:
    # Not tmp_path: it holds the test's name, which would satisfy checks on error messages.
    return Workspace(tmp_path_factory.mktemp("w"))


@pytest.fixture(scope="module")
def space(tmp_path_factory) -> Workspace:
    """A workspace for the fixtures that a module's tests share."""
    return Workspace(tmp_path_factory.mktemp("w"))


@pytest.fixture
def before_commit(monkeypatch):
    """Runs a function once, after the build has read everything."""
    from shardmill.building import commit

    waiting, history_of = [], commit.history_of

    def late(*arguments):
        while waiting:
            waiting.pop()()
        return history_of(*arguments)

    monkeypatch.setattr(commit, "history_of", late)
    return waiting.append
