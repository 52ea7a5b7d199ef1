// The parts of a request's card. The server has made every text safe, and laid out commands and diffs.

import { el, formatCount, renderFacts } from "./dom.js";

/** @import { Detail, Line, Members, Span } from "./types.js" */

const LINES_PER_CHUNK = 200;

/** @param {Span[]} spans */
export const renderSpans = (spans) =>
  spans.map(({ text, tone }) => (tone === "plain" ? text : el(tone === "needs" ? "mark" : `span.tone-${tone}`, text)));

/** @param {Line} line */
export const renderLine = ({ kind, spans }) => el(`div.kind-${kind}`, renderSpans(spans));

/**
 * Renders a call's input. The browser lays out only the visible chunks of a long one.
 * @param {{ lines: Line[] }} body
 */
export function renderBody({ lines }) {
  const chunks = [];
  for (let start = 0; start < lines.length; start += LINES_PER_CHUNK) {
    chunks.push(el(start ? "div.lines.chunk" : "div.lines", lines.slice(start, start + LINES_PER_CHUNK).map(renderLine)));
  }
  return el("pre.input", lines.length ? chunks : el("div.dim", "The input is empty."));
}

/** @param {string[]} texts */
const renderParagraphs = (texts) => texts.map((text) => el("p", text));

/**
 * Renders who asks, where the call would run, and what an allow would permit beyond the input.
 * @param {Members} group
 * @param {Detail} detail
 */
export function renderHeading(group, detail) {
  const directories = group.directories.map((directory) => el("code", directory));
  return [
    el(
      "header",
      el("h2", detail.tool),
      group.count > 1 && el("span.count", formatCount(group.count, "request")),
      group.personOnly && el("span.tag.warn", "needs a person"),
      detail.holder && el("span.tag", `held by ${detail.holder}`),
      group.timeLeft && el("span.tag.bad", `denied in ${group.timeLeft}`),
      el("span.dim.when", `waiting ${group.age}`),
    ),
    renderFacts(
      ["From", [group.agents, detail.guest && group.count === 1 && el("span.dim", " (the name that it gave)")]],
      ["Through", detail.subagent && `its sub-agent ${detail.subagent}, it says`],
      ["In", [directories, group.moreDirectories > 0 && `… and ${group.moreDirectories} more`]],
      ["For some", renderParagraphs([...group.otherGrounds, ...(group.hasMoreGrounds ? ["… and more"] : [])])],
    ),
    group.warnings.map((text) => el("p.callout", text)),
  ];
}

/**
 * Renders the questions of a form, or else the input.
 * @param {Detail} detail
 */
export function renderSubject({ form, body }) {
  if (form?.kind !== "questions") return renderBody(body);
  const questions = form.questions.map(({ question, options }) => [
    el("h3", question),
    el("ul", options.map(({ label, description }) => el("li", label, description && el("span.dim", ` – ${description}`)))),
  ]);
  return el("div.questions", questions, el("details", el("summary", "The whole input"), renderBody(body)));
}

/**
 * Renders why the request asks.
 * @param {Detail} detail
 * @param {number} [settledCount] how many waiting requests the suggested rules would allow
 */
export function renderReasons(detail, settledCount = 0) {
  const effect = settledCount > 0 && el("p.dim", `would allow ${formatCount(settledCount, "waiting request")}`);
  return renderFacts(
    ["Why", renderParagraphs(detail.reasons)],
    ["So far", renderParagraphs(detail.notes)],
    ["It claims", detail.claim && el("q", detail.claim)],
    ["Rule", detail.rules.length > 0 && [detail.rules.map((rule) => el("code", rule)), effect]],
    ["Ticket", el("code", detail.ticket)],
  );
}

/**
 * @param {Members} group
 * @param {Detail} detail
 */
export const isTruncated = (group, detail) => detail.body.cut || group.moreDirectories > 0 || group.hasMoreGrounds;
