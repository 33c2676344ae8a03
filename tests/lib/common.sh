# shellcheck shell=bash
# What the test tiers and the benchmarks share. Source it.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tidewire
mkdir -p "$cache"
cd "$root"

# The status with which a tier says that it, or a part of it, could not run.
readonly skipped=77

say() { printf '== %s\n' "$*" >&2; }

skip() {
  printf 'SKIPPED: %s\n' "$*" >&2
  exit "$skipped"
}

# need_packages DEB...: installs those that are missing, or skips the tier.
need_packages() {
  command -v apt-get >/dev/null || skip "this needs the Debian packages $*, and there is no apt-get"
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  say "installing ${missing[*]}"
  {
    flock 9 && "${sudo[@]}" apt-get update -qq &&
      "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
  } 9>"$cache/apt.lock" >>"$cache/apt.log" 2>&1 || skip "could not install ${missing[*]}: see $cache/apt.log"
}

# need_unpacked PACKAGE: prints the folder that has a Debian package's files. Installing it would start its server.
need_unpacked() (
  local folder=$cache/unpacked/$1 sudo=()
  ((EUID == 0)) || sudo=(sudo)
  if [[ ! -e $folder/.complete ]]; then
    mkdir -p "$folder" && cd "$folder" || return 1
    {
      flock 9 && "${sudo[@]}" apt-get update -qq && apt-get download -qq "$1" && dpkg-deb -x "$1"_*.deb . && touch .complete
    } 9>"$cache/apt.lock" >>"$cache/apt.log" 2>&1 || return 1
  fi
  printf '%s\n' "$folder"
)

# need_conda NAME SPEC...: prints the prefix of a conda-forge environment, or fails and says why.
need_conda() (
  local prefix=$cache/conda/$1
  shift
  exec 9>"$cache/conda.lock"
  flock 9
  if [[ ! -e $prefix/.complete ]]; then
    command -v micromamba >/dev/null || { say "micromamba is needed to install $*" && return 1; }
    say "installing $* from conda-forge"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return 1
    touch "$prefix/.complete"
  fi
  printf '%s\n' "$prefix"
)

# isolated COMMAND...: runs it in a network that has only loopback, since outside programs listen on every interface.
isolated() {
  local as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  unshare --net "${as_root[@]}" sh -c 'ip link set lo up && exec "$@"' - "$@"
}

# built_matching PATTERN CARGO_ARGUMENT...: runs cargo and prints the path of the last program whose
# description matches.
built_matching() {
  cargo "${@:2}" --locked --quiet --message-format=json-render-diagnostics |
    grep -E "$1" | grep -o '"executable":"[^"]*"' | tail -n 1 | cut -d '"' -f 4
}
built_executable() { built_matching . "$@"; }

# A choice of packages would change the features of their dependencies, and build those again.
readonly checked=(--profile checked --workspace)

# test_binary PACKAGE TEST: builds one integration test, optimised and checked, and prints its path.
test_binary() { built_matching "\"package_id\":\"[^\"]*(#$1@|/$1#)" test --no-run "${checked[@]}" --test "$2"; }

# The same for the `tidewire` command. Beside a test, it gets the features that tests have.
command_binary() { built_matching '"kind":\["bin"\]' build "${checked[@]}" --bin tidewire --test host; }

# expect_bench_rows COUNT DRIVER: checks that its input has so many rows of `tidewire bench --json`,
# all from that driver, with the right bytes and no allocation.
expect_bench_rows() {
  local rows good
  rows=$(cat)
  good=$(grep -c "{\"driver\":\"$2\",.*\"allocations\":0,\"verified\":true}\s*$" <<<"$rows") || true
  ((good == $1)) || { printf '%s\n' "$rows" "expected $1 good rows from $2, and got $good" >&2 && return 1; }
  say "tidewire bench: $good measurements on $2, all verified, with no allocation"
}

# expect_check_rows COUNT DRIVER: the same for rows of `tidewire check --json`, which has 8 in a run.
expect_check_rows() {
  local rows good
  rows=$(cat)
  good=$(grep -c "{\"check\":\"[a-z-]*\",\"driver\":\"$2\",.*,\"ok\":true," <<<"$rows") || true
  ((good == $1)) || { printf '%s\n' "$rows" "expected $1 checks to pass on $2, and got $good" >&2 && return 1; }
  say "tidewire check: $good checks passed on $2"
}
