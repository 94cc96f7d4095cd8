"""These tests need torch and transformers. `make test-torch` installs both and runs them."""

from extras import skipping_without

pytest_pycollect_makemodule = skipping_without("torch", "transformers")
