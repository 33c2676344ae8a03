# shellcheck shell=bash
# The Python package's tools and its wheel. Source it after common.sh.

# shellcheck disable=SC2154 # common.sh sets them.
readonly python_package=$root/host/python python_tools=$cache/python
export PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1

# need_python_tools: puts an environment with the package's test tools first on the PATH.
need_python_tools() {
  local python=python3 tools
  if ! "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    need_packages python3-venv
    python=/usr/bin/python3
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || skip "this needs Python 3.11"
  fi
  tools=$("$python" -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["dependency-groups"]["test"], sep="\n")' <"$python_package/pyproject.toml")
  if [[ ! -x $python_tools/bin/python || $(cat "$python_tools/tools" 2>/dev/null) != "$tools" ]]; then
    say "installing ${tools//$'\n'/ }"
    "$python" -m venv --clear "$python_tools"
    xargs "$python_tools/bin/pip" install -q <<<"$tools" || skip "could not install the tools"
    printf '%s\n' "$tools" >"$python_tools/tools"
  fi
  PATH=$python_tools/bin:$PATH
  say "$(python --version), ${tools//$'\n'/ }"
}

# need_site NAME PIP_ARGUMENT...: prints a folder for PYTHONPATH that has those packages, or fails.
need_site() (
  local folder=$cache/sites/$1
  shift
  exec 9>"$cache/sites.lock"
  flock 9
  if [[ $(cat "$folder/.packages" 2>/dev/null) != "$*" ]]; then
    say "installing $* from PyPI"
    rm -rf "$folder"
    pip install -q --root-user-action ignore --target "$folder" "$@" >&2 || return 1
    printf '%s\n' "$*" >"$folder/.packages"
  fi
  printf '%s\n' "$folder"
)

# need_nixl VERSION: the same for a wheel of NIXL. Its bindings need only NumPy.
need_nixl() { need_site "nixl-$1" --no-deps "nixl-cu12==$1"; }

# need_pytorch: prints the path of a Python that has PyTorch for the CPU, or fails and says why.
# PyPI's build of it cannot be imported without gigabytes of CUDA libraries.
need_pytorch() {
  local prefix
  prefix=$(need_conda pytorch-2.13 python=3.11 'pytorch=2.13=cpu_generic*' numpy pytest) &&
    printf '%s\n' "$prefix/bin/python"
}

# install_wheel PROFILE FOLDER: builds the wheel and installs it there, for PYTHONPATH.
install_wheel() {
  (cd "$python_package" && maturin build --quiet --locked --profile "$1" --strip --out "$2")
  say "installing" "$2"/tidewire-*-abi3-*.whl
  pip install -q --no-index --target "$2" "$2"/tidewire-*-abi3-*.whl
}
