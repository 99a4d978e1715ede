"""A missing prerequisite is a skip on a user's machine, and a failure in CI."""

import os

import pytest


def require(missing: str | None) -> None:
    """`missing` says what this machine lacks, if anything."""
    if missing and os.environ.get("CI") == "true":
        pytest.fail(missing)
    if missing:
        pytest.skip(missing)
