"""The tests of an extra skip without its packages, unless ANABRANCH_REQUIRE_EXTRAS=1."""

import os
from importlib.util import find_spec

import pytest


def skipping_without(*packages):
    """The hook `pytest_pycollect_makemodule`, for the conftest.py of a folder."""

    class Skipped(pytest.Module):
        def collect(self):
            pytest.skip(f"{' or '.join(packages)} is not installed")

    def hook(module_path, parent):
        if os.environ.get("ANABRANCH_REQUIRE_EXTRAS") == "1" or all(map(find_spec, packages)):
            return None
        return Skipped.from_parent(parent, path=module_path)

    return hook
