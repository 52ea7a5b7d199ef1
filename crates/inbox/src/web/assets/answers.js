// The ways to answer. Each takes what was on screen when it began, so nothing that arrives later is included.

import * as card from "./card.js";
import { callServer, sendLook } from "./connection.js";
import * as dialog from "./dialog.js";
import { el, formatCount, getErrorMessage, setChildren, showToast } from "./dom.js";

/** @import { Answer, Drawn, Question, Selection, Verdict } from "./types.js" */

/** How long after the server's reply the frame that removes the answered group may still arrive. */
const ANSWER_ECHO_MS = 500;
const DEBOUNCE_MS = 120;

let lastAnswer = { groups: /** @type {string[]} */ ([]), until: 0 };

/**
 * Whether this page's own answer is why `group` left.
 * @param {string | undefined} group
 */
export const wasJustAnswered = (group) => performance.now() < lastAnswer.until && lastAnswer.groups.includes(group ?? "");

/**
 * @param {Drawn} drawn
 * @param {Verdict} verdict
 * @param {Pick<Answer, "message" | "teach">} [extras]
 */
export async function sendAnswer(drawn, verdict, extras = {}) {
  lastAnswer = { groups: drawn.groups, until: Infinity };
  const reply = callServer("answer", { drawn, verdict, ...extras });
  const { text, won, lost } = await reply.finally(() => (lastAnswer.until = performance.now() + ANSWER_ECHO_MS));
  if (!won) throw new Error(text);
  showToast(text, lost > 0);
}

/**
 * Calls `update` with the result of `compute`, now and after each edit in `fields` that no other edit follows.
 * @template T
 * @param {HTMLElement[]} fields
 * @param {() => Promise<T>} compute
 * @param {(result: T) => void} update
 */
function onEdit(fields, compute, update) {
  let latestTimer = 0;
  const schedule = () => {
    clearTimeout(latestTimer);
    const timer = setTimeout(async () => {
      const result = await compute();
      if (timer === latestTimer) update(result);
    }, DEBOUNCE_MS);
    latestTimer = timer;
  };
  fields.forEach((field) => field.addEventListener("input", schedule));
  schedule();
}

/** @param {HTMLElement} field */
const getValue = (field) => field.querySelector("textarea")?.value ?? "";

/**
 * Adds to `field` a rendering of the characters that a text area hides, if it has any.
 * @param {HTMLElement} field
 */
function withHiddenCharacters(field) {
  const rendering = el("div.field", { hidden: true });
  onEdit([field], () => callServer("reveal", getValue(field)).catch(() => null), (text) => {
    rendering.hidden = text === null || text === getValue(field).replaceAll("\t", "⇥   ");
    setChildren(rendering, !rendering.hidden && [el("span.tag.warn", "It has hidden characters"), el("pre.input", el("div", text))]);
  });
  return [field, rendering];
}

/**
 * @param {FormData} form
 * @returns {{ verdict: Verdict, message: string }}
 */
const readDenial = (form) => ({ verdict: form.has("stop") ? "denyAndStop" : "deny", message: dialog.getText(form, "message") });

/** @param {Selection} selection */
export function openDenyDialog(selection) {
  const onclick = (/** @type {Event} */ { currentTarget }) => {
    const form = currentTarget instanceof HTMLButtonElement ? currentTarget.form : null;
    const { verdict, message } = readDenial(new FormData(form ?? undefined));
    openRuleDialog(selection, verdict, message);
  };
  dialog.open({
    title: `Deny ${formatCount(selection.group.count, "request")}`,
    body: [
      dialog.renderTextField("Tell the agent why, or what to do instead", "message"),
      dialog.renderChoice("checkbox", "stop", "on", "Also stop the agent, and all below it"),
      el("button.danger", { type: "button", onclick }, "Always deny, with a rule…"),
    ],
    submitLabel: "Deny",
    isDestructive: true,
    onSubmit(form) {
      const { verdict, message } = readDenial(form);
      return sendAnswer(selection.drawn, verdict, { message });
    },
  });
}

/**
 * @param {Selection} selection
 * @param {Verdict} verdict
 */
export function openRuleDialog({ drawn, detail }, verdict = "allow", message = "") {
  const isAllow = verdict === "allow";
  const suggestions = detail.suggestions.length ? detail.suggestions : [""];
  const fields = suggestions.map((rule, index) => dialog.renderTextField(suggestions.length > 1 ? `Rule ${index + 1}` : "Rule", "rule", rule));
  const getRules = () => fields.map((field) => getValue(field).trim()).filter(Boolean);
  const effect = el("p.hint", { id: "effect", role: "status" }, "…");
  const describeEffect = async () => `This would allow ${formatCount(await callServer("preview", getRules()), "waiting request")}.`;
  if (isAllow) onEdit(fields, () => describeEffect().catch(getErrorMessage), (text) => setChildren(effect, text));
  const scopes = detail.scopes.map(([value, title, note]) =>
    dialog.renderChoice("radio", "to", value, title, { note, checked: value === "localSettings" }),
  );
  dialog.open({
    title: isAllow ? "Always allow" : "Always deny",
    body: [
      fields.map(withHiddenCharacters),
      isAllow && effect,
      dialog.renderFieldset("Where it applies", scopes),
      message && el("p.hint", "The agent is told: ", el("q", message)),
      verdict === "denyAndStop" && el("p.hint", "The agent is also stopped."),
    ],
    submitLabel: isAllow ? "Save and approve" : "Save and deny",
    isDestructive: !isAllow,
    onSubmit(form) {
      if (!getRules().length) throw new Error("Write a rule, such as Bash(cargo test:*).");
      return sendAnswer(drawn, verdict, { message, teach: { rules: getRules(), to: dialog.getText(form, "to") } });
    },
  });
}

/** @param {Selection} selection */
export async function openEditDialog({ drawn, detail: { digest } }) {
  const { text, json, exclusion } = await callServer("source", { drawn, digest });
  dialog.open({
    title: "Edit, then approve",
    body: [exclusion && el("p.callout", exclusion), withHiddenCharacters(dialog.renderTextField(json ? "Input, as JSON" : "Command", "text", text))],
    submitLabel: "Approve as edited",
    mustBeRead: true,
    onSubmit: (form) => sendAnswer(drawn, { edited: { digest, text: dialog.getText(form, "text") } }),
  });
}

/**
 * @param {Question} question
 * @param {number} index
 */
function renderQuestion({ question, header, options, multiSelect }, index) {
  const choices = options.map(({ label, description, preview }, value) =>
    dialog.renderChoice(multiSelect ? "checkbox" : "radio", `picked-${index}`, value, label, {
      note: description,
      extra: preview && el("pre", preview),
    }),
  );
  const title = "In your own words";
  const other = el("input", { type: "text", name: `other-${index}`, placeholder: title, ariaLabel: title });
  const fieldset = dialog.renderFieldset([header && el("span.tag", header), " ", question], choices, other);
  // A question that takes one answer takes an option or the person's words, not both.
  fieldset.addEventListener("input", ({ target }) => {
    for (const input of multiSelect ? [] : fieldset.querySelectorAll("input")) {
      if (input !== target) Object.assign(input, input === other ? { value: "" } : { checked: false });
    }
  });
  return fieldset;
}

/** @param {Selection} selection */
export function openFormDialog({ drawn, detail }) {
  if (detail.form?.kind === "questions") {
    const { questions } = detail.form;
    const getChoices = (/** @type {FormData} */ form) =>
      questions.map((_, index) => ({ picked: form.getAll(`picked-${index}`).map(Number), other: dialog.getText(form, `other-${index}`) }));
    return dialog.open({
      title: `${detail.agent} asks`,
      body: questions.map(renderQuestion),
      submitLabel: "Send answers",
      onSubmit: (form) => sendAnswer(drawn, { chosen: { digest: detail.digest, choices: getChoices(form) } }),
    });
  }
  // Nothing is preselected: a message with no choice is an objection.
  const choices = detail.planChoices.map(([value, title]) => dialog.renderChoice("radio", "plan", value, title));
  dialog.open({
    title: `${detail.agent} has a plan`,
    body: [dialog.renderFieldset("What next?", choices), dialog.renderTextField("Words for the agent. With no choice above, it keeps planning.", "message")],
    submitLabel: "Send",
    onSubmit: (form) =>
      sendAnswer(drawn, { plan: { choice: dialog.getText(form, "plan") || null } }, { message: dialog.getText(form, "message") }),
  });
}

/**
 * Shows every marked group, and answers them together. A truncated input or a form can only be denied this way.
 * @param {"allow" | "deny"} verdict
 */
export async function openMarkedDialog(verdict) {
  const { drawn, cards } = await callServer("reviewMarked", {});
  const isAllow = verdict === "allow";
  const included = cards.filter(({ group, detail }) => !isAllow || !(card.isTruncated(group, detail) || detail.form));
  if (!included.length) throw new Error("Open these one at a time: each is a form, or is too long to show with others.");
  const excludedCount = cards.length - included.length;
  const title = `${isAllow ? "Approve" : "Deny"} ${formatCount(included.reduce((sum, { group }) => sum + group.count, 0), "request")}`;
  dialog.open({
    title,
    body: [
      excludedCount > 0 && el("p.hint", `This leaves out ${formatCount(excludedCount, "group")} that must be opened alone.`),
      !isAllow && dialog.renderTextField("Words for the agents, if any", "message"),
      included.map(({ group, detail }) =>
        el("article.card", card.renderHeading(group, detail), card.renderSubject(detail), detail.personOnly && card.renderReasons(detail)),
      ),
    ],
    submitLabel: title,
    isDestructive: !isAllow,
    mustBeRead: isAllow,
    async onSubmit(form) {
      await sendAnswer({ ...drawn, groups: included.map(({ group }) => group.key) }, verdict, { message: dialog.getText(form, "message") });
      sendLook({ markAll: false });
    },
  });
}
