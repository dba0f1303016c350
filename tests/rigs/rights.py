"""What the rigs need of whoever runs the tests."""

import os

import pytest


def require_root(purpose):
    """Skip the test, or all that use the fixture, for an ordinary user."""
    if os.geteuid() != 0:
        pytest.skip(f"needs root for {purpose}")
