#!/usr/bin/env bash
# TypeScript and Oxlint for .ci/checks/web.sh, and axe-core for the tests of the web inbox.
set -euo pipefail
mkdir -p "$ASKUP_TOOLS/web"
cp .ci/web/package.json "$ASKUP_TOOLS/web/"
npm install --prefix "$ASKUP_TOOLS/web" --engine-strict --no-package-lock --ignore-scripts --no-audit --no-fund
