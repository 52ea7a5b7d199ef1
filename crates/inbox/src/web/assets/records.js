// The history, which is searched and paged in the journal, and the denials that a person can overrule.

import * as card from "./card.js";
import { callServer } from "./connection.js";
import * as dialog from "./dialog.js";
import { el, getElement, renderFacts, renderIfChanged, reportErrors, showToast } from "./dom.js";
import * as guard from "./guard.js";
import { formatRoute, getRoute, recordPosition } from "./router.js";

/** @import { Frame, PastEntry } from "./types.js" */
/** @import { Route } from "./router.js" */

const MIN_REFRESH_INTERVAL_MS = 1000;
/** A refresh takes at most one part in this many of the time. */
const REFRESH_IDLE_RATIO = 10;
const SEARCH_DELAY_MS = 150;
const HEADINGS = {
  history: ["History", "Every request that has ended, newest first."],
  denials: ["Denials", "Calls that a hook, the classifier or a mode denied without asking you. Open one to allow it once."],
};

const searchField = getElement("search", HTMLInputElement);
const moreButton = getElement("more");

/** @type {{ page: string, search: string, entries: PastEntry[], next: string | null, pageCount: number }} */
let shown = { page: "", search: "", entries: [], next: null, pageCount: 0 };
let lastRefresh = { endings: -1, validUntil: 0 };
let loadCount = 0;
let searchTimer = 0;

/** @param {Route} route */
export async function open({ page, id, search }) {
  searchField.value = search;
  if (page !== shown.page || search !== shown.search || !id) await loadPage(null);
  if (id) await openEntryDialog(id);
}

/**
 * Loads the page at `cursor`, or with `null` the first page in place of all others.
 * @param {string | null} cursor
 */
async function loadPage(cursor) {
  const { page, search } = getRoute();
  if (page !== "history" && page !== "denials") return;
  const [load, start] = [++loadCount, performance.now()];
  [getElement("records-title").textContent, getElement("records-hint").textContent] = HEADINGS[page];
  lastRefresh.validUntil = Infinity;
  const loading = page === "history" ? callServer("history", { query: search, cursor }) : callServer("denials", {});
  const { entries, next } = await loading.finally(() => {
    lastRefresh.validUntil = start + Math.max(MIN_REFRESH_INTERVAL_MS, REFRESH_IDLE_RATIO * (performance.now() - start));
  });
  if (load !== loadCount) return;
  shown = { page, search, next, entries: cursor ? [...shown.entries, ...entries] : entries, pageCount: cursor ? shown.pageCount + 1 : 1 };
  moreButton.hidden = !next;
  renderIfChanged(getElement("entries"), shown, () =>
    shown.entries.length
      ? el("div.panel.entries", shown.entries.map((entry) => renderEntry(entry, formatRoute(page, entry.ticket, search))))
      : el("p.empty", el("strong", search ? "Nothing matches" : page === "denials" ? "No recent denials" : "No request has ended yet")),
  );
}

/**
 * Reloads the first page once the journal has changed, but not under a person who has paged back.
 * @param {Frame} frame
 */
export function refreshIfStale({ endings, connected }) {
  if (!connected || endings === lastRefresh.endings || performance.now() < lastRefresh.validUntil || shown.pageCount > 1) return;
  lastRefresh.endings = endings;
  void reportErrors(() => loadPage(null));
}

export const focusSearch = () => searchField.select();

moreButton.addEventListener("click", () => reportErrors(() => loadPage(shown.next)));
searchField.addEventListener("blur", guard.holdWhileTyping);
searchField.addEventListener("input", () => {
  recordPosition(formatRoute("history", "", searchField.value));
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => reportErrors(() => loadPage(null)), SEARCH_DELAY_MS);
});
searchField.addEventListener("keydown", (event) => event.key === "Enter" && getElement("records").focus());

/** @param {PastEntry} entry */
function renderVerdict({ behavior, edited, overruled }) {
  if (overruled) return el("span.tag.warn", "may retry");
  if (behavior === "allow") return el("span.tag.good", edited ? "edited" : "allowed");
  return behavior ? el("span.tag.bad", "denied") : el("span.tag", "withdrawn");
}

/**
 * @param {PastEntry} entry
 * @param {string} href
 */
const renderEntry = (entry, href) =>
  el(
    "a.entry",
    { href },
    renderVerdict(entry),
    el("span.line", el("code.clip", entry.summary.text), el("span.dim.when", `${entry.age} ago`)),
    el("span.line.dim", el("span.clip", `${entry.summary.tool} · ${entry.agent} · ${entry.reason}`)),
  );

/** @param {string} ticket */
async function openEntryDialog(ticket) {
  const { agent, summary, reason, by, message, overruled, directory, body, editedBody } = await callServer("past", ticket);
  const { page, id, search } = getRoute();
  if (id !== ticket) return;
  async function overrule() {
    await callServer("overrule", ticket);
    showToast(`${agent} may make that call once, and is told to retry`);
  }
  dialog.open({
    title: summary.tool,
    body: [
      renderFacts(["From", agent], ["In", el("code", directory)], ["By", by], ["Why", reason], ["Said", message], ["Ticket", el("code", ticket)]),
      card.renderBody(body),
      editedBody && [el("h3.caption", "Allowed in its place"), card.renderBody(editedBody)],
    ],
    submitLabel: "Allow once and retry",
    mustBeRead: true,
    onSubmit: overruled === false ? overrule : undefined,
    onClose: () => recordPosition(formatRoute(page, "", search)),
  });
}
