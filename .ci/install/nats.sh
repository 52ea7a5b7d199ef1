#!/bin/sh
# Installs Debian 13's nats-server, for tests/hosts and the benchmarks. It runs on Debian 12 too, whose own is too old.
# apt is given lists of its own, so the system's sources and packages stay as they are.
set -eu
: "${ASKUP_TOOLS:?set it to the directory that test tools go in}"
version=2.10.27
prefix="$ASKUP_TOOLS/nats-$version"

if [ ! -x "$prefix/usr/sbin/nats-server" ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial
    mirror=$(sed -n 's/^URIs: *//p' /etc/apt/sources.list.d/debian.sources | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
    set -- -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o Acquire::Languages=none
    chmod 755 "$scratch"
    apt-get "$@" update
    apt-get "$@" download "nats-server=$version-*"
    mkdir -p "$prefix"
    dpkg-deb -x nats-server_*.deb "$prefix"
fi

mkdir -p "$ASKUP_TOOLS/bin"
ln -sf "$prefix/usr/sbin/nats-server" "$ASKUP_TOOLS/bin/nats-server"
