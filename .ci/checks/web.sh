#!/usr/bin/env bash
# Type-checks and lints the web inbox's scripts, with the tools from .ci/install/web.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools="${ASKUP_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/askup-test-tools}/web/node_modules/.bin"
"$tools/tsc" --project .ci/web
"$tools/oxlint" --deny correctness --deny suspicious --deny-warnings crates/inbox/src/web/assets
