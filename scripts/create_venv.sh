#!/usr/bin/env bash
# Create a virtual environment whose Python supports the base package, or the train extra. An existing one is checked.
#   scripts/create_venv.sh base|train DIRECTORY
# The base takes the default python3. Otherwise the version is that of .python-version, installed from conda-forge
# into .python/ if it is not on PATH. The variable PYTHON overrides the choice.
set -euo pipefail
variant=${1:?expected base or train}
directory=${2:?expected the directory of the environment}
checkout=$(realpath "$(dirname "$0")/..")
version=$(<"$checkout/.python-version")
prefix=$checkout/.python/$version

is_supported() {
  local condition='version >= (3, 12)'
  [ "$variant" = base ] || condition+=" and version <= (${version/./, })"
  "$1" -c "import sys; version = sys.version_info[:2]; sys.exit(not ($condition))" 2>/dev/null
}

# Resolved outside the checkout, where pyenv would fail unless it had the version in .python-version.
get_default_python() { (cd / && python3 -c 'import sys; print(sys.executable)'); }

install_python() {
  local installer=$checkout/.python/installer
  "$(get_default_python)" -m venv --clear "$installer"
  "$installer/bin/python" -m pip install --quiet py-rattler
  rm -rf "$prefix"
  mkdir "$prefix"
  "$installer/bin/python" -I "$checkout/rlcompopt/compilers/conda_install.py" "Python $version" \
    "${RLCOMPOPT_CONDA_CHANNEL:-conda-forge}" "$prefix" "python=$version" python-gil
  rm -rf "$installer"
  touch "$prefix/installed"
}

if [ -x "$directory/bin/pip" ]; then
  is_supported "$directory/bin/python" && exit
  echo "$directory has a Python that does not support the $variant installation; delete it and run this again" >&2
  exit 1
elif [ -n "${PYTHON:-}" ]; then
  python=$PYTHON
elif [ "$variant" = base ] && is_supported "$(get_default_python)"; then
  python=$(get_default_python)
elif is_supported "python$version"; then
  python=python$version
else
  [ -e "$prefix/installed" ] || install_python
  python=$prefix/bin/python
fi
if ! is_supported "$python"; then
  echo "$python does not support the $variant installation; use Python $version" >&2
  exit 1
fi
"$python" -m venv "$directory"
