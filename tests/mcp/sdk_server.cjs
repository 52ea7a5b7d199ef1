// A server on the official SDK. It notes each call that it runs in the file `ran`.
const { appendFileSync } = require("node:fs");
const { McpServer, fromJsonSchema } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");

serveStdio(() => {
  const server = new McpServer({ name: "notes", version: "1.0.0" });
  const inputSchema = fromJsonSchema({ type: "object", properties: { text: { type: "string" } }, required: ["text"] });
  for (const name of ["read", "write", "erase"]) {
    server.registerTool(name, { inputSchema }, async ({ text }, { mcpReq }) => {
      appendFileSync("ran", `${name} ${text}\n`);
      const progressToken = mcpReq._meta?.progressToken;
      if (progressToken !== undefined) {
        await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 0 } });
      }
      return { content: [{ type: "text", text: `${name} ${text}` }] };
    });
  }
  server.registerResource("motto", "notes://motto", {}, (uri) => ({ contents: [{ uri: uri.href, text: "Ask first." }] }));
  return server;
});
