// The open agent's transcript and its follow-up field. Only a bounded window of pages is in the DOM.

import { renderLine } from "./card.js";
import { callServer } from "./connection.js";
import { el, getElement, getErrorMessage, reportErrors, setChildren, showToast } from "./dom.js";
import * as guard from "./guard.js";

/** @import { AgentCard, Frame, TranscriptItem, TranscriptPage, TranscriptPosition } from "./types.js" */

const MAX_ITEM_COUNT = 800;
/** The next page is loaded when the viewport is this many of its heights from an end. */
const PREFETCH_VIEWPORTS = 2;
const END_TOLERANCE_PIXELS = 8;

const [scroller, content, followButton] = ["output", "transcript", "follow"].map((id) => getElement(id));
const field = getElement("follow-up", HTMLTextAreaElement);

/** @type {AgentCard | null} */
let agent = null;
/** @type {{ start: number, end: number, element: HTMLElement }[]} */
let pages = [];
/**
 * The page that is to replace all others.
 * @type {TranscriptPosition | null}
 */
let jump = null;
let revision = 0;
/** The file has changed since the last read began, or has events after the last page. */
let hasNewer = false;
/** Only the person's own scrolling changes this. New content cannot, however fast it comes. */
let isFollowing = true;
let lastScrollTop = 0;
let isLoading = false;
let isSending = false;

/** @param {Frame} frame */
export function render(frame) {
  const previous = agent;
  agent = frame.agent?.mode ? frame.agent : null;
  if (agent?.key !== previous?.key) {
    pages = [];
    setChildren(content);
    field.value = "";
    jumpToEnd();
  }
  hasNewer ||= frame.transcriptRevision !== revision;
  revision = frame.transcriptRevision;
  getElement("composer").hidden = !agent?.acceptsMessages && document.activeElement !== field;
  getElement("interrupt").hidden = !agent?.isConversation || agent.hasEnded;
  getElement("send-label").textContent = agent?.hasEnded ? "Resume" : "Send";
  void loadPages();
}

export function jumpToEnd() {
  [jump, isFollowing] = ["last", true];
  void loadPages();
}

export function jumpToStart() {
  [jump, isFollowing] = [{ after: 0 }, false];
  void loadPages();
}

const getDistanceToEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

/** @returns {TranscriptPosition | null} */
function getNextPosition() {
  const [first, last, margin] = [pages.at(0), pages.at(-1), PREFETCH_VIEWPORTS * scroller.clientHeight];
  if (jump || !first || !last) return jump;
  if (hasNewer && (isFollowing || getDistanceToEnd() < margin)) return { after: last.end };
  return first.start > 0 && scroller.scrollTop < margin ? { before: first.start } : null;
}

async function loadPages() {
  if (isLoading) return;
  isLoading = true;
  for (let key = agent?.key, position = getNextPosition(); key && position; key = agent?.key, position = getNextPosition()) {
    if (position === "last" || "after" in position) hasNewer = false;
    const page = await callServer("transcript", { agent: key, position }).catch(getErrorMessage);
    if (key !== agent?.key || (jump && jump !== position)) continue;
    if (typeof page === "string") {
      // The next change of the file tries again.
      if (!pages.length) setChildren(content, el("p.dim", page));
      break;
    }
    addPage(position, page);
  }
  isLoading = false;
}

/** @param {TranscriptItem} item */
const renderItem = ({ kind, label, lines }) => el(`div.item.item-${kind}`, label && el("span.label", label), el("div.text", lines.map(renderLine)));

/**
 * @param {TranscriptPosition} position
 * @param {TranscriptPage} page
 */
function addPage(position, { items, start, end, isLast }) {
  const page = { start, end, element: el("div", items.map(renderItem)) };
  const isEarlier = position !== "last" && "before" in position;
  if (jump) {
    [jump, pages] = [null, [page]];
    setChildren(content, page.element);
    scroller.scrollTop = 0;
  } else if (isEarlier ? end !== pages[0].start || start === end : start !== pages.at(-1)?.end || (isFollowing && !isLast)) {
    // The log was rotated, or grows faster than it is read.
    [jump, isFollowing] = ["last", true];
    return;
  } else if (start < end) {
    insertPage(page, isEarlier);
  }
  hasNewer ||= !isEarlier && !isLast;
  if (isFollowing) scroller.scrollTop = scroller.scrollHeight;
  lastScrollTop = scroller.scrollTop;
  followButton.hidden = isFollowing;
}

/**
 * Adds `page` at one end and drops pages that are far from the viewport at the other, without moving what is visible.
 * @param {(typeof pages)[number]} page
 * @param {boolean} isEarlier
 */
function insertPage(page, isEarlier) {
  const anchor = (isEarlier ? pages[0] : pages[pages.length - 1]).element;
  const anchorTop = anchor.getBoundingClientRect().top;
  pages.splice(isEarlier ? 0 : pages.length, 0, page);
  content[isEarlier ? "prepend" : "append"](page.element);
  const margin = (PREFETCH_VIEWPORTS + 2) * scroller.clientHeight;
  let itemCount = pages.reduce((sum, { element }) => sum + element.childElementCount, 0);
  while (itemCount > MAX_ITEM_COUNT && pages.length > 2) {
    const { element } = pages[isEarlier ? pages.length - 1 : 0];
    const { top, bottom } = element.getBoundingClientRect();
    const offset = anchorTop - anchor.getBoundingClientRect().top;
    if (isEarlier ? top + offset < margin : bottom + offset > -margin) break;
    pages.splice(isEarlier ? -1 : 0, 1);
    itemCount -= element.childElementCount;
    element.remove();
    hasNewer ||= isEarlier;
  }
  scroller.scrollTop += anchor.getBoundingClientRect().top - anchorTop;
}

scroller.addEventListener(
  "scroll",
  () => {
    if (getDistanceToEnd() <= END_TOLERANCE_PIXELS) isFollowing ||= !hasNewer && !jump;
    else if (scroller.scrollTop < lastScrollTop) isFollowing = false;
    lastScrollTop = scroller.scrollTop;
    followButton.hidden = isFollowing;
    void loadPages();
  },
  { passive: true },
);
new ResizeObserver(() => isFollowing && (scroller.scrollTop = scroller.scrollHeight)).observe(scroller);
followButton.addEventListener("click", jumpToEnd);
scroller.addEventListener("keydown", (event) => {
  if (event.key !== "Home" && event.key !== "End") return;
  event.preventDefault();
  (event.key === "Home" ? jumpToStart : jumpToEnd)();
});

export const focusField = () => field.focus();

/** @param {boolean} interrupt */
async function sendMessage(interrupt) {
  const text = field.value.trim();
  if (!agent || isSending) return;
  if (!text && !agent.hasEnded) {
    field.focus();
    throw new Error(interrupt ? "Write what the agent should do instead." : "Write a message first.");
  }
  isSending = true;
  try {
    showToast(await callServer("sendMessage", { agent: agent.key, text, interrupt }));
    if (field.value.trim() === text) field.value = "";
    jumpToEnd();
  } finally {
    isSending = false;
  }
}

for (const id of ["send", "interrupt"]) {
  const button = getElement(id);
  button.addEventListener("click", (event) => guard.admit(event) && reportErrors(() => sendMessage(id === "interrupt")));
  guard.onChange(() => (button.ariaDisabled = String(guard.isHeld())));
}
field.addEventListener("blur", (event) => event.relatedTarget instanceof HTMLButtonElement || guard.holdWhileTyping());
field.addEventListener("keydown", (event) => {
  const isChord = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  if (!isChord && event.key !== "Escape") return;
  event.preventDefault();
  if (!isChord) scroller.focus();
  else if (!event.repeat) void reportErrors(() => sendMessage(event.shiftKey));
});
