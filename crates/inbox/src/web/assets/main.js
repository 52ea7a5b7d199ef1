// Starts the page, and connects frames, routes, keys and buttons to its parts.

import * as agents from "./agents.js";
import { receiveFrames, sendLook, token } from "./connection.js";
import * as dialog from "./dialog.js";
import { el, getElement, renderIfChanged, reportErrors } from "./dom.js";
import * as guard from "./guard.js";
import { bind, listenForKeys, openHelpDialog } from "./keys.js";
import { announceArrival } from "./notifications.js";
import * as overview from "./overview.js";
import * as queue from "./queue.js";
import * as records from "./records.js";
import * as review from "./review.js";
import { formatRoute, getRoute, navigate, startRouter } from "./router.js";
import * as stats from "./stats.js";
import * as transcript from "./transcript.js";

/** @import { Frame } from "./types.js" */
/** @import { Route } from "./router.js" */

const filter = getElement("filter", HTMLInputElement);
const { dataset } = document.body;

/**
 * The latest frame, merged over the fields that earlier ones sent only once.
 * @type {Frame | null}
 */
let frame = null;
/** @type {string | null} */
let disconnectReason = null;
let isRenderScheduled = false;
/**
 * The marks to restore on a tab that the server has not been told this page's position for yet.
 * @type {string[] | null}
 */
let marksToRestore = null;

/**
 * @param {Frame} next
 * @param {boolean} isNewTab
 */
function onFrame(next, isNewTab) {
  announceArrival(next, !frame);
  if (isNewTab) marksToRestore ??= frame?.marks ?? [];
  frame = { ...frame, ...next };
  disconnectReason = null;
  if (marksToRestore && next.connected) {
    if (filter.value) queue.changeSelection({ filter: filter.value });
    if (marksToRestore.length) queue.changeMarks({ toggle: marksToRestore });
    marksToRestore = null;
    queue.list.requestRange(true);
    agents.list.requestRange(true);
    applyRoute(getRoute());
  }
  scheduleRender();
}

/** @param {string} reason */
function onDisconnect(reason) {
  disconnectReason = reason;
  frame &&= { ...frame, connected: false };
  scheduleRender();
}

function scheduleRender() {
  // A hidden tab is not painted, but its title is seen.
  document.title = frame?.connected ? (frame.waiting ? `(${frame.waiting}) askup` : "askup") : "askup (offline)";
  if (!isRenderScheduled) requestAnimationFrame(render);
  isRenderScheduled = true;
}

function render() {
  isRenderScheduled = false;
  const outage = disconnectReason ?? (!frame?.connected && "The leader cannot be reached.");
  const banners = [outage && `${outage} This page keeps trying, and will catch up by itself.`, ...(frame?.problems ?? [])];
  renderIfChanged(getElement("banners"), banners, () => banners.map((text) => text && el("p", text)));
  if (!frame) return;
  Object.assign(getElement("count"), { hidden: !frame.waiting, textContent: frame.waiting });
  agents.render(frame);
  queue.render(frame);
  transcript.render(frame);
  overview.render(frame);
  void review.renderCardDiff();
  records.refreshIfStale(frame);
}

/** @param {Route} route */
function applyRoute(route) {
  const { page, id } = route;
  const isReview = page === "review" || page === "attempts";
  const view = page === "agents" && id ? "agent" : isReview ? "review" : page;
  const isOtherView = view !== dataset.view;
  if (isOtherView || (id ? "detail" : "list") !== dataset.pane) guard.hold(guard.EXPECTED_CHANGE_MS);
  Object.assign(dataset, { view, pane: id ? "detail" : "list" });
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === formatRoute(isReview ? "agents" : page) ? "page" : null;
  if (dialog.isOpen()) dialog.dismiss();
  sendLook({ agent: view === "agent" ? id : "", page: view === "agents" ? "overview" : view === "agent" || isReview ? "work" : "other" });
  if (isReview) void review.open(route);
  if (page === "inbox" && id) queue.changeSelection({ ticket: id });
  if (page === "history" || page === "denials") void reportErrors(() => records.open(route));
  if (page === "stats") void reportErrors(stats.open);
  if (isOtherView || !document.activeElement?.checkVisibility()) focusView();
}

function focusView() {
  const candidates = document.querySelectorAll("[data-initial-focus]");
  const targets = [...candidates].filter((element) => element.checkVisibility() && element.getAttribute("data-initial-focus") !== "fallback");
  const target = targets[0] ?? [...candidates].find((element) => element.checkVisibility());
  if (target instanceof HTMLElement) target.focus({ focusVisible: false });
}

/** @param {string} text */
function setFilter(text) {
  filter.value = text;
  queue.changeSelection({ filter: text });
}

function goBack() {
  const { page, id } = getRoute();
  if (page === "inbox" && id && !getElement("rows").checkVisibility()) navigate(formatRoute("inbox"));
  else if (dataset.view === "review") navigate(formatRoute("agents"));
  else if (page !== "inbox") navigate(formatRoute("inbox"));
  else if (queue.hasMarks()) queue.changeMarks({ markAll: false });
  else if (filter.value) setFilter("");
}

/** @param {number} offset */
function moveSelection(offset) {
  if (dataset.view === "agent" || document.activeElement === getElement("tree")) agents.moveSelection(offset);
  else queue.changeSelection({ step: offset });
}

const showHelp = () => openHelpDialog(KEY_SECTIONS);
const isView = (/** @type {string[]} */ ...views) => () => views.includes(dataset.view ?? "");
/** Wraps a command after which the person types, so that the text is never taken as keys, even if no field opened. */
const beforeTyping = (/** @type {() => unknown} */ command) => (/** @type {UIEvent} */ event) => (guard.expectTyping(event), command());
const goTo = (/** @type {Route["page"]} */ page) => () => navigate(formatRoute(page));

/** @type {import("./keys.js").Section[]} */
const KEY_SECTIONS = [
  {
    title: "Requests",
    isActive: isView("inbox"),
    bindings: [
      bind(["a"], "Approve the group, or review the marked ones", queue.approve),
      bind(["d"], "Deny", queue.deny),
      bind(["D"], "Deny with a message, or stop the agent too", queue.denyWithMessage),
      bind(["A"], "Always allow, with a rule", queue.allowAlways),
      bind(["e"], "Edit the input, then approve", queue.edit),
      bind(["v"], "Review the diff of a merge", review.openSelectedMerge),
      bind(["x", " "], "Mark or unmark", queue.toggleMark),
      bind(["*"], "Mark all, up to 200 groups", () => queue.changeMarks({ markAll: true })),
      bind(["/"], "Filter", () => filter.select()),
      bind(["PageDown"], "Scroll the request down", () => queue.scrollCard(1), { repeats: true }),
      bind(["PageUp"], "Scroll the request up", () => queue.scrollCard(-1), { repeats: true }),
    ],
  },
  {
    title: "Lists",
    isActive: isView("inbox", "agent"),
    bindings: [
      bind(["j", "ArrowDown"], "Next", () => moveSelection(1), { repeats: true }),
      bind(["k", "ArrowUp"], "Previous", () => moveSelection(-1), { repeats: true }),
      bind(["g", "Home"], "First", () => moveSelection(-1e9)),
      bind(["G", "End"], "Last", () => moveSelection(1e9)),
      bind(["t"], "Go to the tree of agents, or back", () => (dataset.view === "agent" ? navigate(formatRoute("inbox")) : agents.moveSelection(0))),
    ],
  },
  {
    title: "The open agent",
    isActive: isView("agent"),
    bindings: [
      bind(["f"], "Write a follow-up; Ctrl+Enter sends it, and Ctrl+Shift+Enter interrupts with it", beforeTyping(transcript.focusField)),
      bind(["v"], "Review its work", () => frame?.worktree && navigate(formatRoute("review", frame.worktree.id))),
      bind(["m"], "Choose its mode", agents.openModeDialog),
      bind(["s"], "Stop it", agents.openStopDialog),
    ],
  },
  {
    title: "Review",
    isActive: isView("review"),
    bindings: [
      bind(["j"], "Next line", () => review.getActivePanel()?.diff.moveCursor(1), { repeats: true }),
      bind(["k"], "Previous line", () => review.getActivePanel()?.diff.moveCursor(-1), { repeats: true }),
      bind(["]"], "Next file", () => review.getActivePanel()?.diff.moveByFiles(1)),
      bind(["["], "Previous file", () => review.getActivePanel()?.diff.moveByFiles(-1)),
      bind(["c"], "Comment on the line", beforeTyping(() => review.getActivePanel()?.diff.commentAtCursor())),
      bind(["s"], "Send all comments as one message", beforeTyping(() => review.getActivePanel()?.openFeedbackDialog())),
      bind(["m"], "Merge", () => review.getActivePanel()?.openMergeDialog()),
      bind(["x"], "Discard", () => review.getActivePanel()?.openDiscardDialog()),
    ],
  },
  { title: "History", isActive: isView("history"), bindings: [bind(["/"], "Search", records.focusSearch)] },
  {
    title: "Everywhere",
    isActive: () => true,
    bindings: [
      bind(["1"], "Inbox", goTo("inbox")),
      bind(["2"], "Denials", goTo("denials")),
      bind(["3"], "History", goTo("history")),
      bind(["4"], "Statistics", goTo("stats")),
      bind(["5"], "Agents", goTo("agents")),
      bind(["+"], "Start a task", beforeTyping(overview.openStartDialog)),
      bind(["Escape"], "Back, then unmark, then clear the filter", goBack),
      bind(["?"], "This list", showHelp),
    ],
  },
];

/** @type {Record<string, (event: UIEvent) => unknown>} */
const BUTTON_COMMANDS = {
  approve: queue.approve,
  deny: queue.deny,
  always: queue.allowAlways,
  edit: queue.edit,
  message: queue.denyWithMessage,
  start: overview.openStartDialog,
  "open-review": review.openSelectedMerge,
  "help-open": showHelp,
  "marks-clear": () => queue.changeMarks({ markAll: false }),
  "marks-approve": queue.approveMarked,
  "marks-deny": queue.denyMarked,
  "agent-mode": agents.openModeDialog,
  "agent-stop": agents.openStopDialog,
  "agent-filter"() {
    setFilter(`@${agents.getOpenAgent().name}`);
    navigate(formatRoute("inbox"));
  },
};

for (const [id, command] of Object.entries(BUTTON_COMMANDS)) {
  getElement(id).addEventListener("click", (event) => reportErrors(() => command(event)));
}
filter.addEventListener("input", () => setFilter(filter.value));
filter.addEventListener("blur", guard.holdWhileTyping);
filter.addEventListener("keydown", (event) => {
  if (event.key === "Escape") setFilter("");
  if (!["Escape", "Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  getElement("rows").focus();
});
document.head.append(el("link", { rel: "manifest", href: `/manifest.json?${new URLSearchParams({ token })}` }));
listenForKeys(KEY_SECTIONS);
startRouter(applyRoute);
void receiveFrames(onFrame, onDisconnect);
