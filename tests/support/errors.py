"""Checks on what a user is told."""

from contextlib import contextmanager

import pytest

import shardmill


@contextmanager
def refused(*words: str):
    """The block raises a ShardmillError whose message holds all the words."""
    with pytest.raises(shardmill.ShardmillError) as caught:
        yield
    for word in words:
        assert word in str(caught.value)


def warnings_with(result, *words: str) -> list[str]:
    """The warnings of a build or a plan that hold all the words."""
    return [warning for warning in result.warnings if all(word in warning for word in words)]
