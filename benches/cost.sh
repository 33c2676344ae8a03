# shellcheck shell=bash
# shellcheck disable=SC2154 # benches/run sets $root and $scratch.
# `benches/run mlx5-cost`: the instructions of a put through each API, on the NIC model.

# Each row has a title, a target, and the command that prints its count.
readonly cost_rows=(
  'the fastest public path, 32 between polls|150|puts mlx5 list 32'
  'a silent put, in bursts of 32 with one flush|70|puts mlx5 silent 32'
  "a user's Worker::put, 32 between polls|200|user worker 32"
  "a user's Worker::put, one at a time|330|user worker 1"
  "a user's Peer::put and wait, 32 at a time|376|user engine 32"
  "a user's Peer::put and wait, one at a time|600|user engine 1"
  "a user's put and wait from C, one at a time|650|from_c"
  'a range of a batch, from submission to its freeing|150|ranges'
  'put, fence, put on two lanes, for each of 32|500|puts mlx5 two-lanes 32'
  'what a fence adds on one lane|30|fence'
  'the verbs driver, above raw verbs|150|above_raw_verbs'
  "a put in firmware's small build|450|firmware"
)

# instructions PROGRAM ARGUMENT...: what its measured_rounds takes for each operation, less the
# model's steps. The program prints how many operations it made. Callgrind's profile goes to
# $COST_PROFILE, if that is set.
instructions() {
  local operations profile=${COST_PROFILE:-$scratch/counts}
  operations=$(tests/lib/with-nic-model valgrind --quiet --tool=callgrind --callgrind-out-file="$profile" \
    --toggle-collect='*measured_rounds*' --toggle-collect=nic_model_step "$@")
  awk -v operations="$operations" '$1 == "totals:" && $2 > 0 { printf "%.0f\n", $2 / operations; found = 1 }
    END { exit !found }' "$profile"
}

# built_outside PACKAGE PROFILE: builds a program of benches/outside, and prints its path.
built_outside() {
  built_executable build --manifest-path benches/outside/Cargo.toml --package "$1" --profile "$2" \
    --target-dir "${CARGO_TARGET_DIR:-$root/target}/outside"
}

# with_hold COMMAND...: runs it so that its programs can hold their progress thread.
with_hold() {
  gcc -O2 -shared -fPIC benches/outside/hold.c -o "$scratch/hold.so"
  LD_PRELOAD=$scratch/hold.so "$@"
}

puts() { instructions "$(built_executable build --release -p tidewire-benches --bin put-cost)" "$@"; }
ranges() { instructions "$(built_executable build --release -p tidewire-benches --bin task-cost)" mlx5 count; }
user() { with_hold instructions "$(built_outside user-cost release)" "$@"; }
firmware() { instructions "$(built_outside firmware-cost small)"; }

from_c() {
  local prefix=$scratch/prefix
  host/c/install "$prefix" 2>"$scratch/install.log" || { cat "$scratch/install.log" >&2 && return 1; }
  gcc -O2 benches/outside/c-cost.c -o "$scratch/c-cost" -I"$prefix/include" -L"$prefix/lib" \
    -Wl,-rpath,"$prefix/lib" -ltidewire -ldl
  with_hold instructions "$scratch/c-cost"
}

# raw_verbs BATCH
raw_verbs() {
  gcc -O2 -Wall -Wextra -Werror benches/vendor-cost.c -o "$scratch/vendor-cost" -libverbs -lmlx5 -ldl
  instructions "$scratch/vendor-cost" "$1"
}

fence() {
  local with without
  with=$(puts mlx5 fenced 32)
  without=$(puts mlx5 single 32)
  echo $((with - without))
}

above_raw_verbs() {
  local driver raw
  driver=$(puts verbs single 32)
  raw=$(raw_verbs 32)
  echo $((driver - raw))
}

# vendor_row VERSION: prints the counts of raw verbs, and adds them to $vendor.
vendor_row() {
  local batch
  for batch in 1 32 128; do vendor+=("$(raw_verbs "$batch")"); done
  printf '%-52s %6d %6d %6d\n' "raw verbs, rdma-core $1" "${vendor[@]: -3}"
}

# compare_with_vendor COUNT: prints that beside the best count of raw verbs.
compare_with_vendor() {
  local prefix vendor=()
  printf '\n%-52s %6d %6d %6d\n' 'puts between polls' 1 32 128
  vendor_row "$(dpkg-query -W -f '${Version}' libibverbs1)"
  if prefix=$(need_conda rdma-core-65 rdma-core=65.0); then
    NIC_MODEL_RDMA_CORE=$prefix vendor_row 65.0
  else
    say "SKIPPED: rdma-core 65 could not be installed"
  fi
  echo "Tidewire's fastest public path, and the best of raw verbs:"
  printf '{"tidewire": %d, "vendor": %d}\n' "$1" "$(printf '%s\n' "${vendor[@]}" | sort -n | head -n 1)"
}

# mlx5_cost [WORD...]: counts the rows whose titles have all the words. With none, it adds raw verbs.
mlx5_cost() {
  local row word title target command count verdict counts=()
  shopt -s inherit_errexit
  need_packages gcc libc6-dev valgrind libibverbs-dev ibverbs-providers
  printf '%-52s %6s %6s\n' "Instructions for an 8-byte put on $(uname -m)" count target
  for row in "${cost_rows[@]}"; do
    IFS='|' read -r title target command <<<"$row"
    for word; do [[ ${title,,} == *"${word,,}"* ]] || continue 2; done
    count=$($command)
    counts+=("$count") verdict=met
    ((count <= target)) || verdict=MISSED
    printf '%-52s %6d %6d %s\n' "$title:" "$count" "$target" "$verdict"
  done
  ((${#counts[@]})) || { echo "no row has all of these words: $*" >&2 && exit 2; }
  (($#)) || compare_with_vendor "${counts[0]}"
}
