// The overview of agents by project and run, the merge queues, and the dialog that starts a task.

import { renderDot, renderSpending, renderStatus } from "./agents.js";
import { callServer } from "./connection.js";
import * as dialog from "./dialog.js";
import { el, formatCount, getElement, renderIfChanged, showToast } from "./dom.js";
import { formatRoute, navigate } from "./router.js";

/** @import { AgentStatus, Frame, OverviewEntry, RunOverview } from "./types.js" */

const container = getElement("projects");
let isPointerDown = false;
// Replacing a link between the press and the release would swallow the click.
container.addEventListener("pointerdown", () => (isPointerDown = true));
for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, () => setTimeout(() => (isPointerDown = false), 50));

/** @param {{ insertions: number, deletions: number }} counts */
export const renderDiffstat = ({ insertions, deletions }) => el("span.diffstat", el("ins", `+${insertions}`), " ", el("del", `−${deletions}`));

/** @param {Frame} frame */
export function render({ overview, queues }) {
  renderIfChanged(getElement("queues"), queues, () =>
    queues.map(({ description, output }) =>
      el("section.merge-queue", el("h2", el("span.tag.active", "merge queue"), " ", description), output.length > 0 && el("pre", output.join("\n"))),
    ),
  );
  if (!overview || isPointerDown) return;
  renderIfChanged(container, overview, ({ runs, omittedCount }) => [
    [...Map.groupBy(runs, (run) => run.project)].map(([project, ofProject]) => el("section.project", el("h3.mono", project), ofProject.map(renderRun))),
    omittedCount > 0 && el("p.hint", `… and ${formatCount(omittedCount, "more agent")}. “askup agents” lists them all.`),
    !runs.length && el("p.empty", el("strong", "No agents yet"), "Start a task here, or a swarm with “askup run”."),
  ]);
}

/** @param {RunOverview} run */
function renderRun({ title, spending, entries }) {
  const attempts = entries.flatMap(({ worktree }) => (worktree?.isAttempt ? [worktree] : []));
  const comparison = attempts.length > 1 && el("a", { href: formatRoute("attempts", attempts[0].id) }, `Compare ${attempts.length} attempts`);
  return el("div.panel.run", el("header", el("span.clip", title), renderSpending(spending), comparison), entries.map(renderEntry));
}

/** @param {OverviewEntry} entry */
function renderEntry({ agent, worktree, ticket }) {
  /** @type {AgentStatus} */
  const status =
    agent && worktree?.state !== "unmerged" ? agent.status : { label: "unmerged", detail: worktree?.unmergedReason ?? "", urgency: "needsPerson" };
  const href = agent ? formatRoute("agents", agent.key) : formatRoute("review", worktree?.id);
  const hasChanges = worktree !== null && worktree.fileCount > 0;
  return el(
    "div.agent-row",
    el("a.name", { href }, renderDot({ status, depth: agent?.depth ?? 0 }), el("span.clip", agent?.name ?? worktree?.agent)),
    el("span.state", renderStatus(status)),
    el("code.clip.dim.activity", status.detail),
    el("span.figures.dim", agent?.idleTime && el("span", `idle ${agent.idleTime}`), renderSpending(agent?.spending ?? null), hasChanges && renderDiffstat(worktree)),
    el(
      "span.links",
      hasChanges && el("a.button", { href: formatRoute("review", worktree.id) }, "Review"),
      ticket && el("a.button.answer", { href: formatRoute("inbox", ticket) }, "Answer"),
    ),
  );
}

/**
 * @param {string} title
 * @param {string} name
 * @param {[value: string, text: string][]} options
 */
const renderSelect = (title, name, options) =>
  el("label.field", el("span", title), el("select", { name }, options.map(([value, text]) => el("option", { value }, text))));

export async function openStartDialog() {
  const { projects, kinds, maxCount } = await callServer("taskOptions", {});
  if (!projects.length) throw new Error("askup knows no project yet. Start “askup web” in a repository, or run an agent there once.");
  const counts = Array.from({ length: maxCount }, (_, index) => String(index + 1));
  dialog.open({
    title: "Start a task",
    body: [
      dialog.renderTextField("What should it do?", "prompt"),
      renderSelect("Project", "project", projects),
      el("div.pair", renderSelect("Vendor", "kind", kinds.map((kind) => [kind, kind])), renderSelect("Attempts", "count", counts.map((count) => [count, count]))),
      el("p.hint", "Each agent works in its own sandbox and worktree, and asks before its work is merged."),
    ],
    submitLabel: "Start",
    async onSubmit(form) {
      const [project, kind, prompt, count] = ["project", "kind", "prompt", "count"].map((name) => dialog.getText(form, name));
      showToast(await callServer("startTask", { project, kind, prompt, count: Number(count) }));
      navigate(formatRoute("agents"));
    },
  });
}
