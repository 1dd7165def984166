import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.solvers.quick_jit import FLAGS

# On JAX 0.10, optimising doubles the suite's time. Later versions test the optimised code.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", FLAGS)
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=12)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Test processes run side by side. The tests of threading lift this limit themselves."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def on_the_host():
    """For tests of the host's own route, which a machine with a card would not take."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


@pytest.fixture(scope="session")
def reference():
    """The folder of public data sets with published answers."""
    folder = os.environ.get("JAXREG_REFERENCE_DATA")
    if not folder:
        pytest.skip("JAXREG_REFERENCE_DATA does not name a folder of reference data")
    return Path(folder)
