import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import slotwise
import slotwise.dask
from support import PATIENCE

ROOT = Path(__file__).parents[3]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.S)


def test_the_manual_has_examples():
    assert len(EXAMPLES) >= 4


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_of_the_manual_runs(number, machine, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(EXAMPLES[number], "utf-8")
    subprocess.run([sys.executable, script], check=True, timeout=PATIENCE, cwd=tmp_path)


def test_the_version_is_the_crates():
    crate = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text("utf-8"), re.M)
    assert slotwise.__version__ == crate[1], "set the same version in bindings/python/Cargo.toml"


@pytest.mark.parametrize("module", [slotwise, slotwise.dask])
def test_everything_public_has_a_docstring(module):
    for item in (getattr(module, name) for name in module.__all__):
        assert item.__doc__, item
        for name, member in inspect.getmembers(item):
            is_code = inspect.isroutine(member) or inspect.isdatadescriptor(member)
            if is_code and not name.startswith("_") and not hasattr(Exception, name):
                assert member.__doc__, (item, name)
