#!/usr/bin/env bash
# Run the tests on other builds: `sanitized` has bounds checks, AddressSanitizer and UBSan, at every
# CPU level (GCC on Linux); `oldest` has the oldest dependencies that pyproject.toml allows.
set -euo pipefail
variant=${1:?usage: ci/variants.sh sanitized|oldest [pytest arguments]}
shift
cd "$(dirname "$0")/.."
python3 -m venv ".venv-$variant"
export PATH="$PWD/.venv-$variant/bin:$PATH"
python -m pip install --quiet "pip>=25.1"
install=(python -m pip install --quiet --no-build-isolation --no-deps "-Cbuild-dir=build/$variant")
case $variant in
oldest)
    python -m pip install --quiet --group test \
        "numpy==2.0.*" "scipy==1.13.*" "narwhals==2.0.*" "threadpoolctl==3.8.*"
    "${install[@]}" .
    pytest -q "$@"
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
*) echo "unknown variant: $variant" >&2 && exit 2 ;;
esac
