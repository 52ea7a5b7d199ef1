// askup loads this into OpenCode. OpenCode's ACP server leaves out sub-agents' requests, some commands, the path of a
// read, retries and the usage of each reply, so this sends them on the same streams, as extension notifications.

const pendingReplies = new Map();
const subagentNames = new Map();
const childSessionIds = new Set();

// Takes askup's replies out of standard input, since the ACP server would log each as an error. A listener would not
// do: OpenCode loads plugins before the server reads, and the listener would consume the handshake.
const emitInput = process.stdin.emit.bind(process.stdin);
let unreadInput = Buffer.alloc(0);
process.stdin.emit = (event, ...values) => {
  if (event !== "data") return emitInput(event, ...values);
  unreadInput = Buffer.concat([unreadInput, values[0]]);
  for (let end; (end = unreadInput.indexOf("\n") + 1) > 0; unreadInput = unreadInput.subarray(end)) {
    dispatchLine(unreadInput.subarray(0, end));
  }
  return true;
};

function dispatchLine(line) {
  if (line.includes('"method":"_askup/reply"')) {
    const { params } = JSON.parse(line);
    pendingReplies.get(params.id)?.(params);
    pendingReplies.delete(params.id);
  } else {
    emitInput("data", line);
  }
}

function sendNotification(name, params) {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method: `_askup/${name}`, params })}\n`);
}

/** Resolves if askup allows the request, and otherwise throws askup's message. */
async function requestPermission(name, params) {
  const id = crypto.randomUUID();
  const { promise, resolve } = Promise.withResolvers();
  pendingReplies.set(id, resolve);
  sendNotification(name, { id, ...params });
  const reply = await promise;
  if (reply.allow !== true) throw new Error(reply.message);
}

function reportPart({ type, state, callID, tokens, cost }) {
  if (type === "step-finish") {
    sendNotification("usage", { tokens, cost });
  } else if (type === "tool" && (state.status === "completed" || state.status === "error")) {
    sendNotification("result", { callId: callID, output: state.output ?? state.error, isError: state.status === "error" });
  }
}

export const AskupPlugin = async ({ client, directory, worktree }) => ({
  config: async (config) => {
    // OpenCode loads plugins again for the ACP session. After that, MCP servers and commands need npm online.
    if (process.env.ASKUP_OPENCODE_OFFLINE && process.stdin.listenerCount("data") > 0) {
      delete process.env.npm_config_offline;
    }
    const commands = Object.entries(config.command ?? {}).map(([name, { template }]) => ({ name, template }));
    sendNotification("ready", { servers: Object.keys(config.mcp ?? {}), commands });
  },
  "chat.params": async ({ sessionID, agent }) => {
    if (childSessionIds.has(sessionID)) subagentNames.set(sessionID, agent);
    await requestPermission("model_request", {});
  },
  "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
    const subagent = subagentNames.get(sessionID);
    await requestPermission("call", { callId: callID, tool, input: args ?? {}, directory, worktree, subagent });
  },
  "shell.env": async (_input, { env }) => {
    env.OPENCODE_SERVER_PASSWORD = "";
  },
  event: async ({ event: { type, properties } }) => {
    if (type === "message.part.updated") {
      reportPart(properties.part);
    } else if (type === "session.status" && properties.status.type === "retry") {
      sendNotification("retry", { message: properties.status.message });
    } else if (type === "session.error") {
      sendNotification("error", { name: properties.error?.name, status: properties.error?.data?.statusCode });
    } else if ((type === "session.created" || type === "session.updated") && properties.info.parentID) {
      childSessionIds.add(properties.info.id);
    } else if (type === "permission.asked" && childSessionIds.has(properties.sessionID)) {
      // askup has already allowed the call, and the ACP server would leave this request unanswered.
      const path = { id: properties.sessionID, permissionID: properties.id };
      await client.postSessionIdPermissionsPermissionId({ path, body: { response: "once" } });
    }
  },
});
