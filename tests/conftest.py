import importlib.util
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from heatsoak.devices import gpus, vendors
from heatsoak.measure import harness
from heatsoak.store import busy

pytest_plugins = [
    "support.cluster",
    "support.fixtures",
    "fakes.gpu_fixture",
    "fakes.sensor_fixtures",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# These install, compile, start a browser, or run snakemake many times: `make test-slow`.
SLOW = [
    "devices/test_rocm.py",
    "e2e/test_auto_repeats.py",
    "e2e/test_examples.py",
    "e2e/test_install.py",
    "e2e/test_signals.py",
    "e2e/test_snakemake_flags.py",
    "e2e/test_targets.py",
    "e2e/test_users_rules.py",
    "plan/test_reruns.py",
    "report/test_in_browser.py",
    "workloads/test_kernels.py",
]
# A skip for lack of software gives such a reason. No installation adds a core or a GPU.
LACKS_SOFTWARE = re.compile(r"Skipped: (needs (?!two )|could not import)")
IN_PARALLEL = "PYTEST_XDIST_WORKER" in os.environ
HELD_UP = Path(__file__).parent / "fakes/held_up"


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`; see SLOW in conftest.py")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    slow = {(Path(__file__).parent / name).resolve(strict=True) for name in SLOW}
    for item in items:
        if "slurm_cluster" in item.fixturenames:
            item.add_marker("slurm")
        if item.path.resolve() in slow:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs all that the tests need, so there a test that lacks software fails."""
    report = yield
    required = os.environ.get("HEATSOAK_REQUIRE_ALL") and not item.get_closest_marker("gpu")
    if required and report.skipped and isinstance(report.longrepr, tuple):
        *_, reason = report.longrepr
        if LACKS_SOFTWARE.match(reason):
            report.outcome, report.longrepr = "failed", f"HEATSOAK_REQUIRE_ALL is set. {reason}"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("managed") and "managed" not in item.config.getoption("-m"):
        pytest.skip("allocates managed memory on a real GPU; ask for it with -m managed")
    on_amd = vendors.current() is vendors.AMD
    if item.get_closest_marker("gpu") and not (
        gpus.attached() and importlib.util.find_spec("rocm" if on_amd else "cupy")
    ):
        pytest.skip("needs a GPU, and the extra for it")
    if item.get_closest_marker("nvidia") and on_amd:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True, scope="session")
def _own_host_lock(tmp_path_factory):
    """Tests neither wait for a real pipeline on this host nor hold one up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEATSOAK_LOCK_DIR", str(tmp_path_factory.mktemp("lock")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _workers_beside_other_tests():
    """A test beside this one can keep a load off its CPU, and the harness would then withdraw the
    result as idle. The audit, which runs alone, holds real loads against the wall clock."""
    with pytest.MonkeyPatch.context() as patch:
        if IN_PARALLEL:
            patch.setenv("PYTHONPATH", str(HELD_UP), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _loads_beside_other_tests(request):
    """The same for the loads that run in this process."""
    with pytest.MonkeyPatch.context() as patch:
        if IN_PARALLEL and not request.node.get_closest_marker("idle_check"):
            patch.setattr(harness, "run", mock.patch.object(busy, "LEAST_SHARE", 0)(harness.run))
        yield


@pytest.fixture(autouse=True, scope="session")
def _mpi_as_root():
    """Open MPI refuses root, as whom containers run the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
        patch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        yield


@pytest.fixture(scope="session")
def sample_data():
    """Other tools' real outputs, which are not part of the project."""
    if not os.environ.get("HEATSOAK_SAMPLE_DATA"):
        pytest.skip("HEATSOAK_SAMPLE_DATA is not set")
    return Path(os.environ["HEATSOAK_SAMPLE_DATA"])
