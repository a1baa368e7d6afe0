import os
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, Machine
from reruns import Reruns


@pytest.fixture(scope="session")
def vramwhy():
    """The binary under test. `scripts/test` has built it already; a bare pytest builds it here."""
    if "VRAMWHY_TEST_BINARY" in os.environ:
        return Path(os.environ["VRAMWHY_TEST_BINARY"])
    subprocess.run([ROOT / "scripts" / "test", "--build-only"], check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "vramwhy"


@pytest.fixture(scope="session")
def wheel(vramwhy):
    """The wheel that the binary under test was built for."""
    (only,) = (vramwhy.parent.parent / "wheels").glob("vramwhy-*.whl")
    return only


@pytest.fixture
def machine(vramwhy, tmp_path):
    return Machine(vramwhy, tmp_path)


@pytest.fixture(scope="session")
def reruns(tmp_path_factory):
    reruns = Reruns(tmp_path_factory.mktemp("servers"))
    yield reruns
    reruns.close()
