#!/usr/bin/env bash
# The GPU tests and every benchmark, in one call, on a quiet machine with an NVIDIA GPU:
#
#     benchmarks/run.sh PEERS [PART...]
#
# PEERS is a folder with the peers' programs under the names used below. A part is one of the
# functions here. Nothing changes a setting or allocates managed memory; no burn lasts a minute,
# and no pulse train 10 s.
set -uo pipefail
peers=$(realpath "${1:?usage: benchmarks/run.sh PEERS [PART...]}")
shift
cd "$(dirname "$0")/.."

tests() { python3 -m pytest -q -m 'gpu and not managed' --tb=short; }
audit() { python3 benchmarks/audit.py gpu && python3 benchmarks/audit.py cpu --points 60; }
lanes() { python3 benchmarks/lanes.py gpu && python3 benchmarks/lanes.py stand-in; }
node_time() { python3 benchmarks/node_time.py gpu && python3 benchmarks/node_time.py cpu; }
loads() {
    python3 benchmarks/loads.py --node-burn-gpu "$peers/node-burn-gpu" \
        --node-burn-cpu "$peers/node-burn-cpu" --babelstream "$peers/babelstream" \
        --likwid-bench "$peers/likwid-bench"
}
shapes() {
    python3 benchmarks/shapes.py gpu &&
        python3 benchmarks/shapes.py cpu --likwid-bench "$peers/likwid-bench"
}
memtest() {
    python3 benchmarks/memtest.py gpu --cuda-memtest "$peers/cuda_memtest" &&
        python3 benchmarks/memtest.py cpu --stressapptest "$peers/stressapptest"
}
yardstick() { python3 benchmarks/yardstick.py; }
burns() { python3 benchmarks/burns.py --gpu-burn "$peers/gpu_burn"; }
sampling() {
    python3 benchmarks/sampling.py cost --hws "$peers/hws-sample" --only gpu &&
        python3 benchmarks/sampling.py cost --hws "$peers/hws-sample" &&
        python3 benchmarks/sampling.py energy &&
        python3 benchmarks/sampling.py slowdown --device gpu --seconds 0.25 --repeats 40 &&
        python3 benchmarks/sampling.py slowdown --device cpu --seconds 0.25 --repeats 40
}
transfers() {
    python3 benchmarks/transfers.py --nvbandwidth "$peers/nvbandwidth" --comm-scope "$peers/comm_scope"
}
collectives() {
    python3 benchmarks/collectives.py cpu "$peers" &&
        python3 benchmarks/collectives.py gpu "$peers/nccl-tests" --sizes 64MiB --rounds 3
}
network() {
    python3 benchmarks/network.py --osu-latency "$peers/osu_latency" --osu-bw "$peers/osu_bw"
}
history() { python3 benchmarks/history.py; }
scale() {
    local scratch
    scratch=$(mktemp -d)
    python3 benchmarks/scale.py --reframe "$peers/reframe" --growth &&
        python3 benchmarks/fleet_report.py &&
        python3 benchmarks/commands.py &&
        python3 benchmarks/sampling_library.py &&
        python3 benchmarks/sampling_day.py "$scratch/day"
    local status=$?
    rm -rf "$scratch"
    return $status
}

[ $# -gt 0 ] || set -- tests audit lanes node_time loads shapes burns memtest yardstick sampling \
    transfers collectives network history scale
failed=0
for part; do
    echo "== $part"
    "$part" || failed=1
done
exit $failed
