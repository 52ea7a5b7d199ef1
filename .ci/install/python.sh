#!/bin/sh
# Makes the virtual environment $ASKUP_TOOLS/python, with the tools and libraries that .ci/checks/python.sh uses.
set -eu
: "${ASKUP_TOOLS:?set it to the directory that test tools go in}"

packages='maturin==1.17.3 mypy==2.5.0 pytest==9.2.0 pytest-asyncio==1.5.0 ruff==0.17.8
claude-agent-sdk==0.2.205 langchain==1.7.1 langgraph==1.3.6 openai-agents==0.30.0'
prefix="$ASKUP_TOOLS/python"

if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$packages" ]; then
    python3 -m venv "$prefix"
    # shellcheck disable=SC2086 # one word for each package
    "$prefix/bin/pip" install -q --no-compile $packages
    echo "$packages" >"$prefix/installed"
fi
