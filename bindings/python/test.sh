#!/usr/bin/env bash
# Lints and tests the Python package, then installs each thing that we ship outside the checkout.
#
# Needs cargo, and Python 3.10 or later as python3. Its tools go in target/venv. All builds are
# debug builds, and share their dependencies.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
package=$PWD
root=$(cd ../.. && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

export CARGO_TARGET_DIR=$root/target
export MATURIN_PEP517_ARGS="--locked --profile dev"
export PATH=$package/target/venv/bin:$PATH
[[ -x target/venv/bin/pip ]] || python3 -m venv target/venv
pip install --quiet --requirement requirements.txt

(cd "$root" && ruff check && ruff format --check)
mypy python benches "$root/src/machine/sitecustomize.py"

pip install --quiet --force-reinstall "$package"
python -m mypy.stubtest slotwise._native
pytest --quiet

maturin sdist --out "$scratch"
# Beside the builds of .ci/check-package, which have the same dependencies.
(cd command && CARGO_TARGET_DIR=$root/target/installed maturin build --quiet --locked --out "$scratch")

cd "$scratch"
pip wheel --quiet --no-cache-dir slotwise-*.tar.gz
python -m venv --without-pip user
pip --python user/bin/python install --quiet --no-index slotwise-*.whl slotwise_cli-*.whl
# A user of the wheels has neither Rust nor Dask.
as_user() { PATH=$scratch/user/bin "$@"; }
as_user python -c '
import doctest, slotwise
results = doctest.testmod(slotwise)
assert results.attempted and not results.failed'
as_user slotwise replay --json | grep '"placed"'
echo "The sdist, its wheel and the command's wheel install and run."
