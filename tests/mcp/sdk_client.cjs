// The official SDK's client, against the proxy and then the lead's tools. Arguments: askup's path, and a revision.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { readFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const [program, revision] = process.argv.slice(2);
const askup = (...args) => execFileSync(program, args, { encoding: "utf8" });
const textOf = (result) => result.content[0].text;

async function connect(...args) {
  const mode = revision < "2026" ? "legacy" : { pin: revision };
  const client = new Client({ name: "test", version: "1.0.0" }, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport({ command: program, args: ["mcp", ...args], env: process.env }));
  assert.equal(client.getNegotiatedProtocolVersion(), revision);
  return client;
}

// The test that runs this script has the deadline.
async function until(condition) {
  while (!condition()) await sleep(20);
}

async function pending(count) {
  let lines;
  await until(() => (lines = askup("pending", "--json").split("\n").filter(Boolean)).length === count);
  return lines.map((line) => JSON.parse(line).ticket);
}

async function throughTheProxy() {
  const client = await connect("proxy", "--name", "notes", "--", process.execPath, `${__dirname}/sdk_server.cjs`);
  const call = (name, text, options) => client.callTool({ name, arguments: { text } }, options);
  assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["read", "write", "erase"]);
  assert.equal((await client.readResource({ uri: "notes://motto" })).contents[0].text, "Ask first.");
  assert.equal(textOf(await call("read", "a")), "read a");

  const denied = await call("erase", "a");
  assert.ok(denied.isError);
  assert.match(textOf(denied), /denied.*mcp__notes__erase/);

  const progress = [];
  const edited = call("write", "draft", { onprogress: (report) => progress.push(report.progress) });
  await until(() => progress.length >= 2);
  askup("approve", ...(await pending(1)), "--input", '{"text":"final"}');
  assert.equal(textOf(await edited), "write final");
  assert.deepEqual(progress, [...new Set(progress)].sort((a, b) => a - b));

  const impatience = new AbortController();
  const abandoned = call("write", "late", { signal: impatience.signal });
  const tickets = await pending(1);
  impatience.abort();
  await assert.rejects(abandoned);
  await pending(0);
  assert.throws(() => askup("approve", ...tickets));

  await client.close();
  assert.equal(readFileSync("ran", "utf8"), "read a\nwrite final\n");
}

async function asALead() {
  const client = await connect("serve");
  const call = async (name, args) => JSON.parse(textOf(await client.callTool({ name, arguments: args })));
  assert.equal((await client.listTools()).tools.length, 10);
  await call("spawn", { name: "child", command: ["echo", "hello"] });
  assert.match((await call("wait", {})).agents[0].output, /hello/);
  await client.close();
}

throughTheProxy().then(asALead);
