#!/usr/bin/env bash
# Find, shrink, save and replay bugs in a simulated NPU. Everything is written to a scratch folder.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Runs a command, and stops the demo unless it exits with the status that its story needs.
expect() {
    local wanted=$1 status=0
    shift
    printf '\n$ %s\n' "$*"
    "$@" || status=$?
    if [ "$status" -ne "$wanted" ]; then
        echo "demo: expected exit status $wanted, got $status" >&2
        exit 1
    fi
}

faults=nll_mean_counts_ignored,linear_expanded_aborts,amax_reads_padding,sqrt_out_ignores_gaps

echo "1. Fuzz a simulated NPU that has four bugs planted in it."
expect 1 npufuzz fuzz --target sim --fault "$faults" --op nll_loss,linear,amax,sqrt \
    --seed 1 --max-cases 4000 --max-elements 4096

printf '\n2. Each finding was shrunk and saved.\n'
expect 0 npufuzz list

printf '\n3. The saved cases fail on the faulty device...\n'
expect 1 npufuzz replay --target sim --fault "$faults" --op amax

printf '\n4. ...and pass on a correct one.\n'
expect 0 npufuzz replay --target sim

printf '\n5. A finding as a script for a bug report, which needs only torch and torch_npu.\n'
expect 0 npufuzz show corpus/amax-*.json --script
