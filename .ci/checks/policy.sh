#!/bin/sh
# Scores the binary given as $1 on the recorded calls and settings, where they are kept beside the checkout.
set -eu
score="$(dirname "$0")/../../../shared/tools/score.py"
if [ ! -f "$score" ]; then
  echo "policy: no recorded data beside the checkout; skipped" >&2
  exit 0
fi
for measure in cases options routine settings; do
  python3 "$score" "$1" "$measure"
done
for measure in prompts learning sandbox host; do
  python3 "$score" "$1" "$measure" --show 0
done
