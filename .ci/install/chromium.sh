#!/bin/sh
# Installs Debian's Chromium and its driver, for the tests in tests/web and the web benchmark.
# Debian keeps only the current release of each, so there is no version to pin.
set -eu
: "${ASKUP_TOOLS:?set it to the directory that test tools go in}"

if ! command -v chromium >/dev/null || ! command -v chromedriver >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium chromium-driver fonts-dejavu-core
fi
