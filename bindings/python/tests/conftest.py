import os
import shutil
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parents[3] / "tests/run/stand-ins/nvidia-smi"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A folder with an account, which also describes two cards to a stand-in for nvidia-smi."""
    (tmp_path / "bin").mkdir()
    Path(shutil.copy(STAND_IN, tmp_path / "bin")).chmod(0o755)
    (tmp_path / "cards").write_text("0 24000 0\n1 24000 0\n")
    (tmp_path / "processes").touch()
    for name in list(os.environ):
        if name.endswith(("_VISIBLE_DEVICES", "JOB_ID", "JOBID")) or name.startswith("SLOTWISE_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("MACHINE", str(tmp_path))
    monkeypatch.setenv("SLOTWISE_ACCOUNT_DIR", str(tmp_path / "account"))
    return tmp_path
