#!/bin/sh
# Installs conda-forge's Valkey, for the comparison in benches/round_trips.
set -eu
: "${ASKUP_TOOLS:?set it to the directory that test tools go in}"
version=9.1.0
prefix="$ASKUP_TOOLS/valkey-$version"

[ -x "$prefix/bin/valkey-server" ] || micromamba create -q -y -p "$prefix" -c conda-forge "valkey-server=$version"
mkdir -p "$ASKUP_TOOLS/bin"
ln -sf "$prefix/bin/valkey-server" "$ASKUP_TOOLS/bin/valkey-server"
