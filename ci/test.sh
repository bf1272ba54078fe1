#!/usr/bin/env bash
# Everything behind `make test`, in an environment that is already set up.
set -euo pipefail
ruff check .
ruff format --check .
cython-lint src/*.pyx src/*.pxd src/*.pxi tablekit/*.pxd examples/extension/*.pyx
mypy --num-workers auto
# The linter must find the source folder, not the editable install's view of it.
MESONPY_EDITABLE_SKIP=$(printf "%s:" "$PWD"/build/cp*) lint-imports --no-cache
pytest -q -n auto --maxprocesses 4 --dist loadfile
