# shellcheck shell=bash
# Installs and builds the contestants, and runs the harness among them. benches/run sources it.

# shellcheck disable=SC2154 # tests/lib/common.sh sets it.
readonly venv=$cache/peers-python
readonly c_flags=(-O2 -Wall -Wextra -Werror)

# need_wheel NAME==VERSION: installs it for the harness, or fails.
need_wheel() {
  [[ ! -e $venv/$1 ]] || return 0
  say "installing $1 from PyPI"
  "$venv/bin/pip" install -q --disable-pip-version-check "$1" >&2 && touch "$venv/$1"
}

# need_harness FOLDER: puts Tidewire's contestant there.
need_harness() {
  need_packages iproute2 util-linux
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv "$venv"
  fi
  local program
  program=$(built_executable build --release -p tidewire-benches --bin contestant)
  cp "$program" "$1/tidewire"
}

# need_peers FOLDER: puts the others there. One that cannot be installed is left out.
need_peers() {
  # Mooncake links libibverbs, also for TCP.
  need_packages gcc libc6-dev libibverbs1
  need_wheel matplotlib==3.11.2
  gcc "${c_flags[@]}" benches/peers/bare.c -o "$1/bare"
  local prefix
  if prefix=$(need_conda ucx ucx=1.22); then
    gcc "${c_flags[@]}" benches/peers/ucx.c -o "$1/ucx" -isystem "$prefix/include" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lucp -lucs
  else
    say "SKIPPED: UCX could not be installed"
  fi
  if need_wheel mooncake-transfer-engine-non-cuda==0.3.13; then
    touch "$1/mooncake"
  else
    say "SKIPPED: Mooncake could not be installed"
  fi
}

# harness SCRIPT ARGUMENT...: runs it in a network namespace that has only loopback. Mooncake
# listens on every interface and has defaults that name other people's hosts, and UCX takes any
# interface that it finds. All get the congestion control that every kernel has: one that paces,
# as BBR does, makes loopback slow and erratic.
harness() {
  local as_root=() setup='ip link set lo up && echo reno >/proc/sys/net/ipv4/tcp_congestion_control'
  ((EUID == 0)) || as_root=(--map-root-user)
  ulimit -n "$(ulimit -Hn)"
  unshare --net "${as_root[@]}" sh -c "$setup"' && exec "$@"' - \
    "$venv/bin/python" -B "benches/peers/$1" --out target/benches "${@:2}"
}
