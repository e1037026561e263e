#!/usr/bin/env bash
# Runs the kernels' property tests under AddressSanitizer, for each processor that is named:
#
#   uv run tests/kernels/sanitize.sh native haswell
set -euo pipefail
cd "$(dirname "$0")/../.."
runtime="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
# Python and XLA keep memory until they end, which would count as leaks. They also allocate so often
# that noting where each block came from would take most of the time.
export ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16
for processor in "${@:-native}"; do
    CXX="env -u LD_PRELOAD g++" CXXFLAGS="-march=$processor -fsanitize=address" \
        KERNEL_CASES=${KERNEL_CASES:-100} LD_PRELOAD=$runtime \
        python -m pytest -n 0 -q -s tests/kernels/test_native.py
done
