"""Settings shared by all tests. HYPOTHESIS_PROFILE=full searches longer, from a random seed.

HYPOTHESIS_EXAMPLES then says how many examples a property gets. Slow ones take a share of that.
"""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("agreement", "manual", "surface")
pytest_plugins = ["gpu_fixture", "example_counts"]

# Examples compile kernels, so their time varies too much for deadlines and health checks.
untimed = settings(deadline=None, suppress_health_check=list(HealthCheck), print_blob=True)
settings.register_profile("quick", untimed, max_examples=100, derandomize=True, database=None)
examples = int(os.environ.get("HYPOTHESIS_EXAMPLES") or 3000)
settings.register_profile("full", untimed, max_examples=examples, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_configure(config):
    # A shell's background jobs start with Ctrl-C ignored, and so would the tests' own processes.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Plain Python always agrees with NumPy, so a fallback would let any comparison pass.
    config.addinivalue_line("filterwarnings", "error::anabranch.FallbackWarning")


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("ANABRANCH_CHECK_PLANS", "1")
        patch.delenv("ANABRANCH_DISABLE", raising=False)
        yield
