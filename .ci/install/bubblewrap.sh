#!/bin/sh
# Installs bubblewrap, on which the sandbox runs.
set -eu
version=0.11.1
prefix="$ASKUP_TOOLS/bubblewrap-$version"
[ -x "$prefix/bin/bwrap" ] || micromamba create -q -y -p "$prefix" -c conda-forge "bubblewrap=$version"
mkdir -p "$ASKUP_TOOLS/bin"
ln -sf "$prefix/bin/bwrap" "$ASKUP_TOOLS/bin/bwrap"
