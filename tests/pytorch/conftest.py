"""These tests need torch and transformers. `make test-torch` installs both and runs them."""

import os
from importlib.util import find_spec

import pytest


class Skipped(pytest.Module):
    def collect(self):
        pytest.skip("torch or transformers is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    is_required = os.environ.get("ANABRANCH_REQUIRE_EXTRAS") == "1"
    if is_required or (find_spec("torch") and find_spec("transformers")):
        return None
    return Skipped.from_parent(parent, path=module_path)
