#!/usr/bin/env bash
# Run the tests on other builds:
#   sanitized  bounds checks, AddressSanitizer and UBSan, at every CPU level (GCC on Linux)
#   oldest     the oldest dependencies, extras and build tools that pyproject.toml allows
#   newest     the newest Python (through micromamba) and dependencies; deprecations are errors
set -euo pipefail
variant=${1:?usage: ci/variants.sh sanitized|oldest|newest [pytest arguments]}
shift
cd "$(dirname "$0")/.."
environment="$PWD/.venv-$variant"
case $variant in
sanitized | oldest) python3 -m venv "$environment" ;;
newest) micromamba create --quiet --yes --prefix "$environment" --channel conda-forge python pip ;;
*) echo "unknown variant: $variant" >&2 && exit 2 ;;
esac
export PATH="$environment/bin:$PATH"
python -m pip install --quiet "pip>=25.1"
install=(python -m pip install --quiet --no-build-isolation --no-deps "-Cbuild-dir=build/$variant")
case $variant in
oldest)
    python ci/oldest.py >"$environment/constraints.txt"
    # Dask and xarray of that age cannot use Zarr 3, nor pandas the zones of a later dateutil.
    python -m pip install --quiet --group test --constraint "$environment/constraints.txt" \
        "zarr<3" "python-dateutil<3"
    "${install[@]}" .
    pytest -q "$@"
    ;;
newest)
    python -m pip install --quiet --upgrade --group test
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
