#!/usr/bin/env bash
# Install the committed tree from its sdist, its wheel and a git URL, with only the required
# dependencies, and run the main job. Then compile the example extension against the wheel.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$root" "$work/clone"
cd "$work"
python -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
twine check --strict dist/*
python -m venv env
for source in dist/*.tar.gz "git+file://$work/clone" dist/*.whl; do
    env/bin/python -m pip install --quiet "$source"
    env/bin/python "$root/ci/smoke.py"
    env/bin/python -m pip uninstall --quiet --yes tablekit
done
env/bin/python -m pip install --quiet dist/*.whl Cython setuptools wheel
env/bin/python -m pip install --quiet --no-build-isolation --no-deps clone/examples/extension
env/bin/python clone/examples/extension/check.py
