// The tree of agents, and the open agent's header and commands.

import { callServer, sendLook } from "./connection.js";
import * as dialog from "./dialog.js";
import { el, getElement, renderFacts, renderIfChanged, reportErrors, showToast } from "./dom.js";
import { VirtualList } from "./list.js";
import { formatRoute, navigate } from "./router.js";

/** @import { AgentRow, AgentStatus, Frame, Spending } from "./types.js" */

const INDENT_PIXELS = 14;
const MAX_INDENT_DEPTH = 6;

/** @type {Frame | null} */
let shown = null;

/** @param {AgentStatus} status */
export const renderStatus = ({ label, urgency }) => el(`span.tag.status.${urgency}`, label);

/** @param {{ status: AgentStatus, depth: number }} agent */
export function renderDot({ status, depth }) {
  const dot = el(`span.dot.${status.urgency}`, { role: "img", ariaLabel: status.label });
  dot.style.marginLeft = `${Math.min(depth, MAX_INDENT_DEPTH) * INDENT_PIXELS}px`;
  return dot;
}

/** @param {Spending | null} spending */
export const renderSpending = (spending) =>
  spending &&
  el(
    "span.spending",
    spending.text,
    spending.percent !== null && el("meter", { max: 100, low: 75, high: 95, optimum: 0, value: spending.percent, ariaLabel: "Budget spent" }),
  );

/** @param {AgentRow} agent */
function getTreeRemark({ waitingCount, status, mode }) {
  if (!waitingCount && status.label !== "running") return status.label;
  return mode === "default" ? "" : (mode ?? "guest");
}

export const list = new VirtualList(getElement("tree"), matchMedia("(pointer: coarse)").matches ? 44 : 32, {
  /** @param {AgentRow} agent */
  render: (agent) => [
    renderDot(agent),
    el("span.clip.name", agent.name),
    el("span.dim.when.clip", getTreeRemark(agent)),
    agent.waitingCount > 0 && el("span.count", agent.waitingCount),
  ],
  onClick: (key) => navigate(formatRoute("agents", key)),
  onRange: (agentRows) => sendLook({ agentRows }),
});

/** @param {number} offset */
export function moveSelection(offset) {
  if (!shown) return;
  const { rows, first, selected } = shown.agents;
  const row = rows[Math.max(0, Math.min(rows.length - 1, selected === null ? 0 : selected - first + offset))];
  if (row) navigate(formatRoute("agents", row.key), { replace: selected !== null });
}

/** @param {Frame} frame */
export function render(frame) {
  const { agent, agents, connected } = frame;
  shown = frame;
  list.render(agents, agent?.key);
  getElement("no-agents").hidden = agents.total > 0;
  getElement("agent").hidden = !agent;
  getElement("no-agent").hidden = Boolean(agent) || !connected;
  if (!agent) return;
  renderIfChanged(getElement("agent-facts"), agent, ({ name, status, mode, facts, idleTime, spending, sandboxRefusals }) => [
    el(
      "header",
      el("h2", name),
      renderStatus(status),
      mode !== null && mode !== "default" && el("span.tag", mode),
      idleTime && el("span.dim", `idle ${idleTime}`),
      el("span.dim.when", renderSpending(spending)),
    ),
    status.detail && el("code.clip.activity", status.detail),
    mode ? renderFacts(...facts) : el("p.dim", "A guest: askup did not launch it, and knows only the name that it gave."),
    sandboxRefusals.map((text) => el("p.callout", text)),
  ]);
  getElement("agent-mode", HTMLButtonElement).disabled = !connected || agent.hasEnded;
  getElement("agent-stop", HTMLButtonElement).disabled = !connected || !agent.canStop;
  getElement("agent-filter").hidden = !agent.waitingCount;
  Object.assign(getElement("agent-review"), { hidden: !frame.worktree, href: formatRoute("review", frame.worktree?.id) });
}

export function getOpenAgent() {
  if (!shown?.agent) throw new Error("First open an agent.");
  return shown.agent;
}

/** Lists the modes with what each would settle. Choosing one changes nothing until the dialog is submitted. */
export async function openModeDialog() {
  const { key, name } = getOpenAgent();
  const choices = await callServer("modes", key);
  const fields = choices.map(({ mode, description, isCurrent, effect, requests }) =>
    dialog.renderChoice("radio", "mode", mode, [mode, " ", isCurrent && el("span.tag", "current"), effect && el("span.tag.warn", effect)], {
      checked: isCurrent,
      note: description,
      extra: requests.map((text) => el("code.settled", text)),
    }),
  );
  dialog.open({
    title: `Mode of ${name}`,
    body: dialog.renderFieldset("It applies to waiting requests too", fields),
    submitLabel: "Apply",
    async onSubmit(form) {
      const mode = dialog.getText(form, "mode");
      const previewed = choices.find((choice) => choice.mode === mode)?.allowed ?? [];
      showToast(await callServer("applyMode", { agent: key, mode, previewed }));
    },
  });
}

export function openStopDialog() {
  const { key, name, canStop, hasEnded } = getOpenAgent();
  if (!canStop) throw new Error(`Nothing of ${name} is running that askup could stop.`);
  dialog.open({
    title: `Stop ${name}?`,
    body: el("p", hasEnded ? "It has ended. This ends the agents below it." : "This ends the agent and all the agents below it. Their work is kept."),
    submitLabel: "Stop",
    isDestructive: true,
    // The reply comes only once the processes are gone, so the dialog does not wait for it.
    onSubmit: () => void reportErrors(() => callServer("stop", key).then(() => showToast(`Stopped ${name}`))),
  });
}
