#!/bin/sh
# Installs Claude Code, Codex, Gemini CLI, OpenCode and the official MCP SDK under $ASKUP_TOOLS, for tests/vendors and
# tests/mcp. `mcp-sdk-node` runs a script that can require the SDK.
set -eu
: "${ASKUP_TOOLS:?set it to the directory that test tools go in}"

packages='@anthropic-ai/claude-code@2.1.361 @openai/codex@0.182.0 @google/gemini-cli@0.72.0 opencode-ai@1.19.6
@modelcontextprotocol/client@2.6.0 @modelcontextprotocol/server@2.6.0'
prefix="$ASKUP_TOOLS/vendors"

if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$packages" ]; then
    mkdir -p "$prefix"
    # shellcheck disable=SC2086 # one word for each package
    npm install --prefix "$prefix" --no-audit --no-fund --save-exact $packages
    echo "$packages" >"$prefix/installed"
fi

mkdir -p "$ASKUP_TOOLS/bin"
for program in claude codex gemini opencode; do
    ln -sf "../vendors/node_modules/.bin/$program" "$ASKUP_TOOLS/bin/$program"
done
cat >"$ASKUP_TOOLS/bin/mcp-sdk-node" <<WRAPPER
#!/bin/sh
NODE_PATH='$prefix/node_modules' exec '$(node -p process.execPath)' "\$@"
WRAPPER
chmod +x "$ASKUP_TOOLS/bin/mcp-sdk-node"
