// The one modal dialog, and its fields. Submitting it goes through the guard.

import { el, getElement, getErrorMessage, isTextField, overflowsBelow, scrollPages, setChildren } from "./dom.js";
import * as guard from "./guard.js";

/** @import { Child } from "./types.js" */

/**
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {Child} body
 * @property {string} [submitLabel]
 * @property {boolean} [isDestructive]
 * @property {boolean} [mustBeRead] submitting scrolls until the end of `body` is visible
 * @property {(form: FormData) => unknown} [onSubmit] the dialog closes unless it throws
 * @property {() => void} [onClose]
 */

const dialog = getElement("dialog", HTMLDialogElement);
const form = getElement("dialog-form", HTMLFormElement);
const [content, errorText, submitButton] = ["dialog-body", "dialog-error", "dialog-submit"].map((id) => getElement(id));

/** @type {(DialogOptions & { isSubmitting?: boolean }) | null} */
let current = null;

export const isOpen = () => dialog.open;

/** @param {DialogOptions} options */
export function open(options) {
  current = options;
  setChildren(getElement("dialog-title"), options.title);
  setChildren(content, options.body);
  setChildren(errorText);
  submitButton.className = options.isDestructive ? "destructive" : "primary";
  submitButton.hidden = !options.onSubmit;
  setChildren(getElement("dialog-cancel-label"), options.onSubmit ? "Cancel" : "Close");
  dialog.showModal();
  guard.hold(guard.REPEAT_MS);
  // Never the submit button, which Space would press instead of scrolling.
  (content.querySelector("textarea") ?? content.querySelector("input") ?? content).focus({ preventScroll: true });
  content.scrollTop = 0;
  updateSubmitButton();
}

/** Closes the dialog without calling its `onClose`. */
export function dismiss() {
  current = null;
  dialog.close();
  guard.holdWhileTyping();
}

function close() {
  const onClose = current?.onClose;
  dismiss();
  onClose?.();
}

const isUnread = () => Boolean(current?.mustBeRead && content.lastElementChild && overflowsBelow(content, content.lastElementChild));

function updateSubmitButton() {
  if (!current) return;
  submitButton.ariaDisabled = String(Boolean(current.isSubmitting) || (guard.isHeld() && !isUnread()));
  getElement("dialog-submit-label").textContent = isUnread() ? "Read on ↓" : (current.submitLabel ?? "");
}

/** @param {boolean} isAdmitted */
async function submit(isAdmitted) {
  const submitted = current;
  if (!submitted?.onSubmit || submitted.isSubmitting) return;
  if (isUnread()) {
    scrollPages(content);
    return guard.hold(guard.UNEXPECTED_CHANGE_MS);
  }
  if (!isAdmitted) return;
  submitted.isSubmitting = true;
  updateSubmitButton();
  try {
    await submitted.onSubmit(new FormData(form));
    if (current === submitted) close();
  } catch (error) {
    if (current === submitted) setChildren(errorText, getErrorMessage(error));
  }
  submitted.isSubmitting = false;
  updateSubmitButton();
}

guard.onChange(updateSubmitButton);
content.addEventListener("scroll", updateSubmitButton, { passive: true });
getElement("dialog-cancel").addEventListener("click", close);
submitButton.addEventListener("click", (event) => submit(guard.admit(event)));
form.addEventListener("submit", (event) => event.preventDefault());
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  close();
});

// Enter in a text field is a line break. There the chord ends the typing, so it needs no pause before it.
dialog.addEventListener("keydown", (event) => {
  const isChord = event.ctrlKey || event.metaKey;
  if (event.isComposing || (isTextField(event.target) && !isChord)) return;
  if (event.key === "Enter" && (isChord || event.target === submitButton || !(event.target instanceof HTMLButtonElement))) {
    event.preventDefault();
    void submit(isTextField(event.target) ? !event.repeat && !(current?.mustBeRead && guard.isHeld()) : guard.admit(event));
  } else if (!isChord && /^\p{L}$/u.test(event.key)) {
    // The key that opened it began a word, which the person is going to end with Enter or the chord.
    if (guard.isHeld() && ![...content.querySelectorAll("textarea, input")].some(isTextField)) close();
    event.preventDefault();
    guard.recordTyping(event);
  }
});

/**
 * Renders a labelled text area.
 * @param {string} title
 * @param {string} name
 */
export function renderTextField(title, name, value = "") {
  const properties = { name, value, spellcheck: false, autocapitalize: "off", autocorrect: false };
  return el("label.field", el("span", title), el("textarea", { ...properties, rows: Math.max(2, value.split("\n").length) }));
}

/**
 * @param {"radio" | "checkbox"} type
 * @param {string} name
 * @param {string | number} value
 * @param {Child} title
 * @param {{ checked?: boolean, note?: string, extra?: Child }} [options]
 */
export function renderChoice(type, name, value, title, { checked = false, note, extra } = {}) {
  return el("label.choice", el("input", { type, name, value, checked }), el("span", title, note && el("small", note), extra));
}

/**
 * @param {Child} title
 * @param {...Child} fields
 */
export const renderFieldset = (title, ...fields) => el("fieldset", el("legend", title), fields);

/**
 * Returns the value of the field `name`, or an empty string.
 * @param {FormData} data
 * @param {string} name
 */
export function getText(data, name) {
  const value = data.get(name);
  return typeof value === "string" ? value.replaceAll("\r\n", "\n") : "";
}
