// Writes the median time of `sh -c true`, in seconds, to the file in the first argument. With a second argument, the
// path of Anthropic's sandbox runtime, each command is wrapped by that library.
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";

const [outputPath, runtimePath] = process.argv.slice(2);
const runtime = runtimePath && (await import(runtimePath)).SandboxManager;
await runtime?.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
const durations = [];
for (let round = 0; round < (runtime ? 15 : 200); round++) {
  const start = performance.now();
  const { status, stderr } = spawnSync("/bin/sh", ["-c", runtime ? await runtime.wrapWithSandbox("true") : "true"]);
  durations.push((performance.now() - start) / 1000);
  if (status !== 0) throw new Error(`the command failed: ${stderr}`);
}
await runtime?.reset();
writeFileSync(outputPath, `${durations.sort((left, right) => left - right)[durations.length >> 1]}`);
process.exit(0);
