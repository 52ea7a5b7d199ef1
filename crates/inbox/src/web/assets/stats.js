// The statistics page. Its charts are plain elements, and each has its figures as text.

import { callServer } from "./connection.js";
import { el, formatCount, getElement, renderIfChanged, reportErrors } from "./dom.js";

/** @import { Child, Statistics, VerdictCounts } from "./types.js" */
/** @typedef {{ label: Child, parts: Record<string, number>, text: string, description?: string }} Bar */

/** @type {[days: number | null, name: string][]} */
const PERIODS = [[1, "24 hours"], [7, "7 days"], [30, "30 days"], [null, "All time"]];
/** @type {Record<string, string>} */
const SOURCE_NAMES = {
  rule: "A rule or mode",
  hook: "A hook",
  classifier: "The classifier",
  agent: "A parent agent",
  personOnce: "You, once",
  personAlways: "You, always",
  timeout: "A deadline",
};
/** @type {[milliseconds: number, name: string][]} */
const TIME_UNITS = [[3_600_000, "h"], [60_000, "min"], [1000, "s"]];
const DAY_MS = 86_400_000;
const VERDICT_LEGEND = { allowed: "allowed", denied: "denied" };

/** @type {number | null} */
let periodDays = 7;

export async function open() {
  const days = periodDays;
  const statistics = await callServer("statistics", { days });
  if (days !== periodDays) return;
  renderIfChanged(getElement("stats"), [days, statistics], () =>
    el("div.sheet", renderHeader(), statistics.requests ? renderCharts(statistics) : el("p.empty", "There were no requests in this period.")),
  );
}

const formatNumber = (/** @type {number} */ number) => number.toLocaleString("en");

/** @param {number} milliseconds */
function formatDuration(milliseconds) {
  const [size, unit] = TIME_UNITS.find(([unitSize]) => milliseconds >= unitSize) ?? [1, "ms"];
  return `${(milliseconds / size).toLocaleString("en", { maximumFractionDigits: 1 })} ${unit}`;
}

function renderHeader() {
  const buttons = PERIODS.map(([days, name]) => {
    const onclick = () => {
      periodDays = days;
      void reportErrors(open);
    };
    return el("button.quiet", { name, ariaPressed: days === periodDays, onclick }, name);
  });
  return el("header.periods", el("h2", "Statistics"), buttons);
}

/**
 * @param {string} value
 * @param {string} name
 */
const renderTile = (value, name) => el("div.panel.tile", el("strong", value), el("span.dim", name));

/**
 * @param {Child} label
 * @param {VerdictCounts} counts
 * @returns {Bar}
 */
const createVerdictBar = (label, { allowed, denied }, total = allowed + denied) => ({
  label,
  parts: { allowed, denied, other: total - allowed - denied },
  text: formatNumber(total),
  description: `${formatNumber(allowed)} allowed, ${formatNumber(denied)} denied`,
});

/** @param {Statistics} statistics */
function renderCharts({ requests, prompts, sources, waiting, commonest, classifier, timeline }) {
  const sourceBars = sources.map((source) => createVerdictBar(SOURCE_NAMES[source.source], source));
  const promptBars = commonest.map((prompt) => createVerdictBar([`${prompt.tool} `, el("code", prompt.text)], prompt, prompt.prompts));
  const agentBars = waiting.agents.map(({ agent, totalMs }) => ({ label: agent, parts: { asked: totalMs }, text: formatDuration(totalMs) }));
  const waitBars = waiting.buckets.map((bucket, index) => ({
    label: bucket.belowMs === null ? `${formatDuration(waiting.buckets[index - 1].belowMs ?? 0)} or more` : `under ${formatDuration(bucket.belowMs)}`,
    parts: { asked: bucket.requests },
    text: formatNumber(bucket.requests),
  }));
  const { calls, inputTokens, outputTokens, cachedTokens, totalMs, costMicros } = classifier;
  return [
    el(
      "div.tiles",
      renderTile(formatNumber(requests), "requests"),
      renderTile(`${Math.floor((100 * (requests - prompts)) / requests)}%`, "settled without a prompt"),
      renderTile(waiting.requests ? formatDuration(waiting.medianMs) : "–", "median wait for an answer"),
      renderTile(formatDuration(waiting.totalMs), "waited in all"),
    ),
    renderChart("Requests over time", { other: "no prompt", asked: "prompted" }, renderTimeline(timeline)),
    el(
      "div.pair",
      renderChart("Who decided", VERDICT_LEGEND, renderBars(sourceBars)),
      renderChart("How long requests waited", {}, renderBars(waitBars)),
      renderChart("Commonest prompts", VERDICT_LEGEND, renderBars(promptBars)),
      renderChart("Agents that waited longest", {}, renderBars(agentBars)),
    ),
    calls > 0 &&
      el(
        "div.tiles",
        renderTile(formatNumber(calls), "classifier calls"),
        renderTile(formatNumber(inputTokens + outputTokens), `tokens; ${formatNumber(cachedTokens)} cached`),
        renderTile(formatDuration(totalMs / calls), "for each call"),
        costMicros === null ? renderTile("–", "cost; set classifier.prices") : renderTile(`$${(costMicros / 1e6).toFixed(4)}`, "cost"),
      ),
  ];
}

/**
 * @param {string} title
 * @param {Record<string, string>} legend
 * @param {Child} body
 */
function renderChart(title, legend, body) {
  const keys = Object.entries(legend).map(([kind, name]) => el("span.dim", el(`span.swatch.${kind}`), name));
  return el("section.panel.chart", el("header", el("h3", title), keys), body);
}

/**
 * Renders one bar or column with a segment for each of `parts`, on a scale that ends at `maximum`.
 * @param {Record<string, number>} parts
 * @param {number} maximum
 * @param {"width" | "height"} dimension
 */
function renderStack(parts, maximum, dimension, description = "") {
  const segments = Object.entries(parts).map(([kind, size]) => {
    const segment = el(`span.swatch.${kind}`);
    segment.style[dimension] = `${(100 * size) / maximum}%`;
    return size > 0 && segment;
  });
  return el("div.stack", description ? { role: "img", title: description } : {}, segments);
}

/** @param {Bar[]} bars */
function renderBars(bars) {
  if (!bars.length) return el("p.dim", "None.");
  const maximum = Math.max(1, ...bars.map(({ parts }) => Object.values(parts).reduce((sum, part) => sum + part, 0)));
  return el("div.bars", bars.map(({ label, parts, text, description }) => [el("span.clip", label), renderStack(parts, maximum, "width", description), el("span.figure", text)]));
}

/** @param {Statistics["timeline"]} timeline */
function renderTimeline({ stepMs, steps }) {
  const format = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...(stepMs < DAY_MS && { hour: "2-digit", minute: "2-digit" }) });
  const maximum = Math.max(1, ...steps.map((step) => step.requests));
  const columns = steps.map(({ at, requests, prompts }) => {
    const description = `${format.format(at)}: ${formatCount(requests, "request")}, ${formatCount(prompts, "prompt")}`;
    return renderStack({ asked: prompts, other: requests - prompts }, maximum, "height", description);
  });
  const axis = [format.format(steps[0].at), `at most ${formatNumber(maximum)} in ${formatDuration(stepMs)}`, format.format(steps.at(-1)?.at)];
  return [el("div.columns", columns), el("div.axis.dim", axis.map((text) => el("span", text)))];
}
