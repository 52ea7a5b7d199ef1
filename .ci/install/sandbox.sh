#!/bin/sh
# Installs what the sandbox's tests and benchmark need: pnpm, uv, Debian 12's bubblewrap 0.8 as `bwrap-0.8/bwrap`, and
# Anthropic's sandbox runtime with the programs that it calls.
set -eu
: "${ASKUP_TOOLS:?set it to the directory that test tools go in}"

packages='pnpm@12.31.0 @anthropic-ai/sandbox-runtime@0.0.84'
uv_version=0.14.1
prefix="$ASKUP_TOOLS/sandbox"

if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$packages $uv_version" ]; then
    mkdir -p "$prefix"
    # shellcheck disable=SC2086 # one word for each package
    npm install --prefix "$prefix" --no-audit --no-fund --save-exact $packages
    python3 -m pip install -q --upgrade --target "$prefix/uv" "uv==$uv_version"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ripgrep socat
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    chmod 777 "$scratch"
    (cd "$scratch" && apt-get download -qq 'bubblewrap=0.8.*' && dpkg-deb -x bubblewrap_*.deb .)
    install -D "$scratch/usr/bin/bwrap" "$ASKUP_TOOLS/bwrap-0.8/bwrap"
    echo "$packages $uv_version" >"$prefix/installed"
fi

mkdir -p "$ASKUP_TOOLS/bin"
ln -sf ../sandbox/node_modules/.bin/pnpm "$ASKUP_TOOLS/bin/pnpm"
ln -sf ../sandbox/uv/bin/uv "$ASKUP_TOOLS/bin/uv"
