#!/usr/bin/env bash
# Installs the last commit as a newcomer would, with each Python that is named, and runs the quickstart.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
home="$scratch/José's new folder"
git clone --quiet "$checkout" "$home/the source"
cp "$home/the source/samples/quickstart.py" "$home"
export LIBNODES_CACHE_DIR="$home/the cache"
unset PYTHONPATH MKLROOT

# Usage: try DESCRIPTION REQUIREMENT IMPLEMENTATION...
try() {
  "$home/env/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$2"
  (cd "$home" && env/bin/libnodes doctor && env/bin/python quickstart.py) > "$home/output"
  for name in "${@:3}"; do
    grep -q "^$name .*equal to NumPy" "$home/output" || { cat "$home/output"; echo "$1: $name did not run"; exit 1; }
  done
  echo "$("$home/env/bin/python" --version), $1: ok (${*:3})"
}

url() { "$python" -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$1"; }

for python in "$@"; do
  for source in wheel git; do
    "$python" -m venv --clear "$home/env"
    if [ $source = wheel ]; then
      "$home/env/bin/python" -m pip wheel --quiet --disable-pip-version-check --no-deps -w "$home" "$home/the source"
      place=$(url "$home"/libnodes-*.whl)
    else
      place=$(url "$home/the source")
      place=git+${place/file:\/\//file://localhost}  # Without a host, pip 23 takes it for a path.
    fi
    try "$source" "libnodes @ $place" pure native OpenBLAS
    try "$source with mkl" "libnodes[mkl] @ $place" pure native OpenBLAS MKL
  done
done
