# shellcheck shell=bash
# The checks of profiles, of the probe beside likwid-bench, and of the A/B test beside hyperfine.

# Without its capabilities, root may not sample the kernel with perf.
unprivileged() {
  setpriv --bounding-set=-all "$@"
}

# FILTER picks a text from the summary of COMMAND, and that must match PATTERN.
# usage: expect FILTER PATTERN COMMAND...
expect() {
  local found
  unprivileged vpapi stat --profile -o profile.json -- "${@:3}" > /dev/null 2> said
  found=$(vpapi show --json profile.json | jq -r "$1")
  jq -r '.runs[0] | "\(([.profile.kinds[]] | add) / .values.wall_ns.value * 1000 | round / 10)% of the real time: "' -j profile.json
  echo "$found"
  [[ $found =~ $2 ]]
}

profiles() {
  local top='.record.runs[0].profile.functions[0] | "\(.name) \(.caller // "")"'
  local evidence='[.findings[].evidence] | join("; ")' bound='.parallelism[-1]' level
  local dgemm=(env OPENBLAS_NUM_THREADS=1 /usr/bin/python3 -c 'import numpy; a = numpy.ones((3000, 3000)); a @ a; a @ a')
  for level in 0 2; do gcc -O$level -fopenmp "${here:?}/../programs/kinds.c" -o kinds$level; done
  { echo 'create table t(a);' && seq 1500 | sed 's/.*/insert into t values(&);/'; } > inserts
  mkdir -p small && head -c 20M data | split -b 512 -a 4 - small/
  expect "$top" 'fdatasync.*sqlite3' sqlite3 profiled.db '.read inserts'
  expect "$top" 'kernel: (openat|newfstatat|read|write)' tar cf small.tar small small small small --hard-dereference
  expect "$top" 'blocked: recvfrom' /usr/bin/python3 -c "from urllib.request import *
for _ in range(20): build_opener(ProxyHandler({})).open('http://127.0.0.1:$(cat port)/50')"
  OPENBLAS_CORETYPE=Nehalem expect "$evidence" 'dgemm_kernel_NEHALEM uses 128-bit' "${dgemm[@]}"
  expect "$evidence" 'multiply in kinds0 keeps its variables on the stack' ./kinds0 vectors
  expect "$evidence" 'under uneven.* spun' env OMP_WAIT_POLICY=active ./kinds2 barrier
  expect "$bound" 'bound by memory' ./kinds2 stream
  expect "$bound" 'bound by arithmetic' "${dgemm[@]}"
}

# The job times itself, so the profiler's start and its report are left out.
profile_cost() {
  local job user round prefix
  for job in 'gzip -c data' 'dd if=/dev/urandom bs=64k count=5000' 'pigz -p 2 -c data data'; do
    for user in env unprivileged; do
      for round in $(seq 31); do
        for prefix in '' "$user vpapi record --real-time --"; do
          # shellcheck disable=SC2016
          $prefix bash -c 'start=$EPOCHREALTIME; $0 &> /dev/null; echo -n "$start $EPOCHREALTIME "' "$job" 2> /dev/null
        done
        echo "$round"
      done | awk '{print 100 * ($4 - $3) / ($2 - $1) - 100}' | sort -g |
        awk -v what="$job, $user" 'NR == 16 {printf "%s: the median run is %.1f%% slower\n", what, $1; exit $1 >= 2}'
    done
  done
}

# The host moves vCPUs between its caches, which can halve the bandwidth. So the two take turns.
# usage: beside_likwid PART KEY UNIT WORKGROUP KERNEL...
beside_likwid() {
  local round kernel ours
  for round in 1 2 3 4 5; do
    ours=$(vpapi probe --only "$1" --json | jq ".figures.$2.value / 1e6")
    for kernel in "${@:5}"; do likwid-bench -t "$kernel" -W "$4" 2> /dev/null || true; done |
      awk -v unit="$3/s:" -v ours="$ours" '$1 == unit && $2 > best {best = $2} END {print 100 * ours / best}'
  done | sort -g | awk -v key="$2" 'NR == 3 {printf "%s: %.0f%% of the best of likwid-bench\n", key, $1; exit $1 < 95}'
}

probe() {
  local all bits=256 vector=avx
  all=$(nproc)
  if grep -qw avx512f /proc/cpuinfo; then bits=512 vector=avx512; fi
  time vpapi probe --skip exit
  beside_likwid arithmetic flops_$bits MFlops N:16kB:1 peakflops_${vector}_fma
  beside_likwid arithmetic flops_all MFlops "N:$((16 * all))kB:$all" peakflops_${vector}_fma
  beside_likwid memory read_bytes_per_second MByte N:1GB:1 load_$vector
  beside_likwid memory read_all_bytes_per_second MByte "N:1GB:$all" load_$vector
  beside_likwid memory triad_bytes_per_second MByte N:1GB:1 stream_mem_$vector stream_${vector}_fma
  beside_likwid memory triad_all_bytes_per_second MByte "N:1GB:$all" stream_mem_$vector stream_${vector}_fma
}

# A job of 0.2 s shares its CPU with a neighbour that works and rests for up to two seconds each.
# hyperfine gets as many runs, and is judged by Welch's test at 95%.
ab() {
  local cpu=0 turns percent try pairs ours theirs neighbour
  gcc -O1 -x c - -o turns << 'END'
#include <stdlib.h>
int main(int argc, char **argv) {
    unsigned long x = argc;
    for (long i = atol(argv[1]); i; i--) x = x * x + 3;
    return x == 1;
}
END
  turns=$(hyperfine -N -r 5 --export-json speed.json './turns 100000000' &> /dev/null && jq '2e7 / .results[0].min | round' speed.json)
  taskset -c "$cpu" /usr/bin/python3 -c 'import random, time
while True:
    end = time.time() + 2 * random.random()
    while time.time() < end: pass
    time.sleep(2 * random.random())' &
  neighbour=$!
  for percent in 3 0; do
    ours=0 theirs=0
    local commands=("./turns $turns" "./turns $((turns * (100 + percent) / 100))")
    for try in $(seq 20); do
      taskset -c "$cpu" vpapi ab --json "${commands[@]}" > ab.json
      pairs=$(jq .pairs ab.json)
      taskset -c "$cpu" hyperfine -N -r "$pairs" --export-json hyperfine.json "${commands[@]}" &> /dev/null
      ours=$((ours + $(jq --argjson p $percent 'if .verdict == "more" or ($p == 0 and .verdict == "less") then 1 else 0 end' ab.json)))
      theirs=$((theirs + $(jq --argjson p $percent --argjson n "$pairs" '.results as [$a, $b]
        | (($b.mean - $a.mean) / ((($a.stddev | . * .) + ($b.stddev | . * .)) / $n | sqrt)) as $t
        | if $t > 2 or ($p == 0 and $t < -2) then 1 else 0 end' hyperfine.json)))
      echo "$percent% slower, try $try, $pairs pairs: so far ab has reported $ours differences, and hyperfine $theirs"
    done
    if [ $percent = 3 ]; then [ $ours -ge 19 ]; else [ $ours -le 1 ]; fi || { kill $neighbour && return 1; }
  done
  kill $neighbour
}
