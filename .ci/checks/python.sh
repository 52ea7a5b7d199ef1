#!/bin/sh
# Lints all Python, builds the wheel, and tests it. The wheel is built in the dev profile, which reuses what
# `cargo build` has compiled.
set -eu
tools="${ASKUP_TOOLS:?set it to the directory that .ci/install/python.sh installed in}/python/bin"
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cd "$root"
"$tools/ruff" check --no-cache
"$tools/ruff" format --no-cache --check
cd python
"$tools/mypy" --strict --cache-dir "$ASKUP_TOOLS/python/mypy-cache"

"$tools/maturin" build --profile dev --out "$scratch/wheels"
"$tools/python" -m venv --without-pip "$scratch/venv"
"$tools/pip" --python "$scratch/venv/bin/python" install -q --no-index "$scratch"/wheels/askup-*.whl

# The wheel alone, away from the checkout: its program runs the README's swarm, and its package finds that program.
mkdir "$scratch/home" "$scratch/examples"
cp -R "$root/examples/chores" "$scratch/examples"
fresh() {
    (cd "$scratch" && env -i HOME="$scratch/home" ASKUP_DIR="$scratch/state" TMPDIR="$scratch" \
        PATH="$scratch/venv/bin:/usr/bin:/bin" "$@" </dev/null)
}
trap 'fresh askup shutdown >/dev/null 2>&1 || true; rm -rf "$scratch"' EXIT
fresh askup-hook --version
fresh askup run examples/chores/swarm.toml
fresh python -c 'import askup; assert askup.Worker().ask("Bash", {"command": "ls"}).by == "policy"'

PATH="$scratch/venv/bin:$PATH" "$tools/pytest" -q -p no:cacheprovider
