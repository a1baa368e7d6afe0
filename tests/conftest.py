import os
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, Machine


@pytest.fixture(scope="session")
def vramwhy():
    """The binary under test. `scripts/test` has built it already; a bare pytest builds it here."""
    if "VRAMWHY_TEST_BINARY" in os.environ:
        return Path(os.environ["VRAMWHY_TEST_BINARY"])
    subprocess.run(["cargo", "build", "--workspace", "--release", "--quiet"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "vramwhy"


@pytest.fixture
def machine(vramwhy, tmp_path):
    return Machine(vramwhy, tmp_path)
