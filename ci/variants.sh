#!/usr/bin/env bash
# Run the tests on other builds:
#   sanitized  bounds checks, AddressSanitizer and UBSan, at every CPU level (GCC on Linux)
#   newest     Python 3.15 (or $PYTHON), without h5py; deprecations are errors
set -euo pipefail
variant=${1:?usage: ci/variants.sh sanitized|newest [pytest arguments]}
shift
cd "$(dirname "$0")/.."
environment="$PWD/.venv-$variant"
case $variant in
sanitized) python3 -m venv "$environment" ;;
newest) PYENV_VERSION=3.15 "${PYTHON:-python3.15}" -m venv "$environment" ;;
*) echo "unknown variant: $variant" >&2 && exit 2 ;;
esac
export PATH="$environment/bin:$PATH"
install=(python -m pip install --quiet --no-build-isolation --no-deps "-Cbuild-dir=build/$variant")
case $variant in
newest)
    python -m pip install --quiet --upgrade --group portable
    "${install[@]}" .
    pytest -q -W error::DeprecationWarning -W error::PendingDeprecationWarning \
        -W error::FutureWarning "$@"
    ;;
sanitized)
    python -m pip install --quiet --group test
    "${install[@]}" -Csetup-args=-Dboundscheck=true -Csetup-args=-Db_sanitize=address,undefined \
        -Csetup-args=-Db_lundef=false -Csetup-args=-Doptimization=1 .
    LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)"
    export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=halt_on_error=1
    # A failed bounds check inside a kernel cannot raise, so pytest is told to fail on it.
    levels=$(python -P -c "from tablekit._kernels.cpu import levels; print(*levels())")
    for level in ${TABLEKIT_CPU:-$levels}; do
        TABLEKIT_CPU=$level pytest -q --capture=sys -W error::pytest.PytestUnraisableExceptionWarning "$@"
    done
    ;;
esac
