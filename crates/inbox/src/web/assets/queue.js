// The waiting groups, the selected one's card, and the commands that answer it. Keys and buttons share the commands.

import * as answers from "./answers.js";
import * as card from "./card.js";
import { callServer, isCurrent, sendLook } from "./connection.js";
import { el, formatCount, getElement, overflowsBelow, renderIfChanged, scrollPages, setChildren } from "./dom.js";
import * as guard from "./guard.js";
import { VirtualList } from "./list.js";
import { formatRoute, getRoute, navigate, recordPosition } from "./router.js";

/** @import { Frame, GroupRow, Look, Selection } from "./types.js" */

const CHECKBOX_WIDTH = 42;
const PREVIEW_DELAY_MS = 300;
/** A preview is refreshed only after this many times its own duration. */
const PREVIEW_IDLE_RATIO = 50;

const [pane, actions, rows] = ["request", "actions", "rows"].map((id) => getElement(id));
const [heading, subject, reasons] = [el("div.head"), el("div"), el("div")];
/** For content below the card, such as the diff of a merge. */
export const attachment = el("div");
const article = el("article.card", heading, subject, reasons, attachment);

/**
 * The frame on screen. Only `render` changes it, just before the browser paints.
 * @type {Frame | null}
 */
let shown = null;
/** The person has changed the selection or the marks, and no frame has confirmed it yet. */
let isChangeExpected = false;
let isAnswering = false;
/** The heading gained a directory, a reason or a warning while it was scrolled out of sight. */
let isHeadingUnread = false;
let preview = { rules: "", waitingCount: 0, settledCount: 0, validUntil: 0, isLoading: false };

/** @param {GroupRow} row */
const renderRow = ({ summary, count, agents, age, personOnly, holder, sameRule }) => [
  el("span.box"),
  el("div.line", el("code.clip", summary.text), count > 1 && el("span.count", `×${count}`)),
  el(
    "div.line.dim",
    el("span.tag.tool.clip", summary.tool),
    el("span.clip", agents),
    personOnly && el("span.tag.warn", "person"),
    holder && el("span.tag", "held"),
    sameRule && el("span", { title: "It is offered the same rule as the one above" }, "↑ same rule"),
    el("span.when", age),
  ),
];

export const list = new VirtualList(rows, 62, {
  render: renderRow,
  onClick(key, event) {
    if (event.offsetX < CHECKBOX_WIDTH) return changeMarks({ toggle: [key] });
    const ticket = shown?.groups.rows.find((row) => row.key === key)?.ticket;
    navigate(formatRoute("inbox", ticket), { replace: pane.checkVisibility() });
  },
  onRange: (range) => sendLook({ rows: range }),
});

/**
 * Moves the selection, which also tells the leader that a person is reading it.
 * @param {Look} change
 */
export function changeSelection(change) {
  isChangeExpected = true;
  sendLook({ ...change, open: !("filter" in change) });
  updateActions();
}

/** @param {Look} change */
export function changeMarks(change) {
  isChangeExpected = true;
  sendLook(change);
}

export const toggleMark = () => shown?.group && changeMarks({ toggle: [shown.group.key] });
export const hasMarks = () => Boolean(shown?.marked);
export const scrollCard = (/** @type {number} */ pageCount) => scrollPages(pane, pageCount);

/** @returns {Selection | null} */
export const getSelection = () => (shown?.group && shown.detail ? { drawn: shown.drawn, group: shown.group, detail: shown.detail } : null);

/** @param {Frame} frame */
export function render(frame) {
  const [previousFrame, previous] = [shown, getSelection()];
  shown = frame;
  const selection = getSelection();
  list.render(frame.groups, frame.group?.key);
  renderEmptyState(frame);
  getElement("marks").hidden = !frame.marked;
  renderIfChanged(getElement("marked"), frame.marked, (count) => `${count} marked`);
  // With the last mark gone, a key that was meant for the marks would answer the selection.
  if (previousFrame?.marked && !frame.marked && !isChangeExpected) guard.hold(guard.UNEXPECTED_CHANGE_MS);
  if (selection) renderCard(selection, previous, !previousFrame);
  else setChildren(pane);
  if (isCurrent(frame)) {
    updateRoute(frame, selection);
    isChangeExpected = false;
  }
  updateActions();
}

/**
 * @param {Selection} selection
 * @param {Selection | null} previous
 * @param {boolean} isFirstFrame
 */
function renderCard({ group, detail }, previous, isFirstFrame) {
  if (!article.isConnected) setChildren(pane, article);
  const isOther = previous?.group.key !== group.key || previous.detail.digest !== detail.digest;
  const isReplaced = isOther || previous.detail.body.cut !== detail.body.cut;
  if (isReplaced) setChildren(subject, card.renderSubject(detail));
  if (isOther) {
    pane.scrollTop = 0;
    // A focused button would answer the next request on Enter.
    if (actions.contains(document.activeElement)) (rows.checkVisibility() ? rows : pane).focus();
  }
  const fields = /** @type {const} */ (["directories", "otherGrounds", "warnings"]);
  if (isReplaced || fields.some((field) => group[field].some((text) => !previous.group[field].includes(text)))) {
    const isExpected = isReplaced && (isFirstFrame || isChangeExpected || answers.wasJustAnswered(previous?.group.key));
    isHeadingUnread = pane.scrollTop > 0;
    guard.hold(isExpected ? guard.EXPECTED_CHANGE_MS : guard.UNEXPECTED_CHANGE_MS);
  }
  renderIfChanged(heading, [group, detail.ticket, detail.holder], () => card.renderHeading(group, detail));
  renderReasons();
}

/**
 * Keeps the URL on the selected request. A link to one that no longer waits leads to its entry in the history.
 * @param {Frame} frame
 * @param {Selection | null} selection
 */
function updateRoute(frame, selection) {
  const { page, id } = getRoute();
  if (page !== "inbox" || !frame.connected) return;
  if (id && frame.missingTicket === id) navigate(formatRoute("history", id), { replace: true });
  else if (id && !selection) navigate(formatRoute("inbox"), { replace: true });
  else if (selection && (id || (isChangeExpected && pane.checkVisibility()))) recordPosition(formatRoute("inbox", selection.detail.ticket));
}

/** @param {Frame} frame */
function renderEmptyState({ groups, waiting, connected }) {
  const element = getElement("no-rows");
  element.hidden = groups.total > 0 || !connected;
  renderIfChanged(element, waiting, () =>
    waiting
      ? [el("strong", "Nothing matches"), `The filter hides ${formatCount(waiting, "request")}.`]
      : [el("strong", "Nothing is waiting"), "Requests appear here as soon as an agent asks."],
  );
}

function renderReasons() {
  const detail = getSelection()?.detail;
  if (!shown || !detail) return;
  const rules = JSON.stringify(detail.suggestions);
  const isStale = preview.rules !== rules || (preview.waitingCount !== shown.waiting && performance.now() > preview.validUntil);
  if (isStale && !preview.isLoading && shown.connected && detail.suggestions.length) void loadPreview(detail.suggestions);
  const settledCount = preview.rules === rules ? preview.settledCount : 0;
  renderIfChanged(reasons, [{ ...detail, body: null }, settledCount], () => card.renderReasons(detail, settledCount));
}

/**
 * A preview makes the leader evaluate every waiting request, so none is requested for a row that is only passed over.
 * @param {string[]} suggestions
 */
async function loadPreview(suggestions) {
  preview.isLoading = true;
  await new Promise((resolve) => setTimeout(resolve, PREVIEW_DELAY_MS));
  const [rules, waitingCount, start] = [JSON.stringify(suggestions), shown?.waiting ?? 0, performance.now()];
  if (JSON.stringify(getSelection()?.detail.suggestions) === rules) {
    const settledCount = await callServer("preview", suggestions).catch(() => 0);
    preview = { ...preview, rules, waitingCount, settledCount, validUntil: start + PREVIEW_IDLE_RATIO * (performance.now() - start) };
  }
  preview.isLoading = false;
  renderReasons();
}

const isSettled = () => Boolean(shown?.connected && isCurrent(shown) && !isAnswering);

function updateActions() {
  const selection = getSelection();
  actions.hidden = !selection;
  if (!selection) return;
  const { group, detail } = selection;
  for (const button of actions.children) button.ariaDisabled = String(!isSettled() || guard.isHeld());
  getElement("always").hidden = Boolean(detail.form) || hasMarks() || !detail.acceptsRule;
  getElement("edit").hidden = !detail.isEditable || hasMarks();
  getElement("open-review").hidden = !detail.isMerge || hasMarks();
  renderIfChanged(getElement("approve-label"), getApproveLabel(selection), (text) => text);
  renderIfChanged(getElement("deny-label"), hasMarks() ? "Deny marked…" : `Deny${group.count > 1 ? ` ${group.count}` : ""}`, (text) => text);
}

/** @param {Selection} selection */
function getApproveLabel({ group, detail }) {
  if (hasMarks()) return "Review marked…";
  if (card.isTruncated(group, detail)) return "Show all";
  if (isHeadingUnread) return "See what changed ↑";
  if (overflowsBelow(pane, subject)) return "Read on ↓";
  if (detail.form) return detail.form.kind === "plan" ? "Decide…" : "Answer…";
  return `Approve${group.count > 1 ? ` ${group.count}` : ""}`;
}

guard.onChange(updateActions);
pane.addEventListener(
  "scroll",
  () => {
    isHeadingUnread &&= pane.scrollTop > 0;
    updateActions();
  },
  { passive: true },
);
new ResizeObserver(updateActions).observe(pane);
// A clicked button does not take focus, or a later Space or Enter would press it again.
actions.addEventListener("mousedown", (event) => event.preventDefault());

/**
 * Shows more of the request if part of it is out of sight, and returns whether it did.
 * @param {Selection} selection
 */
function revealMore({ group, detail }) {
  if (card.isTruncated(group, detail)) changeSelection({ expand: true });
  else if (isHeadingUnread) [pane.scrollTop, isHeadingUnread] = [0, false];
  else if (overflowsBelow(pane, subject)) scrollPages(pane);
  else return false;
  // The next press in the same rhythm must not approve.
  guard.hold(guard.UNEXPECTED_CHANGE_MS);
  return true;
}

/**
 * Creates a command that answers the marked groups or, with no marks, the card on screen.
 * @param {object} command
 * @param {(selection: Selection, event: UIEvent) => unknown} command.answer
 * @param {"allow" | "deny"} [command.markedVerdict] without it, the command does not apply to marks
 * @param {boolean} [command.mustBeRead] the end of the request has to be visible first
 * @param {boolean} [command.expectsText] the person starts typing next, whether or not the command is admitted
 * @returns {(event: UIEvent) => Promise<void>}
 */
const createCommand = ({ answer, markedVerdict, mustBeRead, expectsText }) => async (event) => {
  const selection = getSelection();
  if (expectsText && event instanceof KeyboardEvent) guard.expectTyping(event);
  if (!selection || !isSettled()) return void guard.admit(event);
  if (hasMarks()) {
    if (!markedVerdict) throw new Error("That applies to one request. Clear the marks first.");
    return answers.openMarkedDialog(markedVerdict);
  }
  if (!pane.checkVisibility()) return navigate(formatRoute("inbox", selection.detail.ticket));
  if ((mustBeRead && revealMore(selection)) || !guard.admit(event)) return;
  isAnswering = true;
  try {
    sendLook({ open: true });
    await answer(selection, event);
  } finally {
    isAnswering = false;
    guard.hold(guard.EXPECTED_CHANGE_MS);
  }
};

export const approve = createCommand({
  async answer(selection, event) {
    if (selection.detail.form) return answers.openFormDialog(selection);
    if (event instanceof KeyboardEvent && (await guard.beginsWord(event))) throw new Error("Nothing was approved: no text field has the focus.");
    return answers.sendAnswer(selection.drawn, "allow");
  },
  markedVerdict: "allow",
  mustBeRead: true,
});
export const approveMarked = () => answers.openMarkedDialog("allow");
export const denyMarked = () => answers.openMarkedDialog("deny");
export const deny = createCommand({ answer: ({ drawn }) => answers.sendAnswer(drawn, "deny"), markedVerdict: "deny" });
export const denyWithMessage = createCommand({ answer: answers.openDenyDialog, markedVerdict: "deny", expectsText: true });
export const allowAlways = createCommand({
  answer: (selection) => selection.detail.acceptsRule && !selection.detail.form && answers.openRuleDialog(selection),
  mustBeRead: true,
});
// The editor shows the whole input itself.
export const edit = createCommand({
  answer: (selection) => selection.detail.isEditable && answers.openEditDialog(selection),
  expectsText: true,
});
