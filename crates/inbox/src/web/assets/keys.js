// The key bindings: dispatching them, and listing them.

import * as dialog from "./dialog.js";
import { el, isTextField, reportErrors } from "./dom.js";
import * as guard from "./guard.js";

/**
 * @typedef {object} Binding
 * @property {string[]} keys
 * @property {string} description
 * @property {(event: UIEvent) => unknown} command
 * @property {boolean} [repeats] holding the key repeats the command
 */

/** @typedef {{ title: string, isActive: () => boolean, bindings: Binding[] }} Section */

/** @type {Record<string, string>} */
const KEY_NAMES = { ArrowDown: "↓", ArrowUp: "↑", " ": "Space", Escape: "Esc" };

/**
 * @param {string[]} keys
 * @param {string} description
 * @param {Binding["command"]} command
 * @returns {Binding}
 */
export const bind = (keys, description, command, { repeats = false } = {}) => ({ keys, description, command, repeats });

/** @param {Binding} binding */
const renderBinding = ({ keys, description }) => [el("dt", keys.map((key) => el("kbd", KEY_NAMES[key] ?? key))), el("dd", description)];

/** @param {Section[]} sections */
export function openHelpDialog(sections) {
  dialog.open({ title: "Keys", body: sections.map(({ title, bindings }) => [el("h3.caption", title), el("dl.keys", bindings.map(renderBinding))]) });
}

/**
 * Whether the browser's own handling of `event` is what the person expects.
 * @param {KeyboardEvent} event
 */
function isNativeKey({ key, target }) {
  if (!(target instanceof Element) || key === "Escape") return false;
  // Space marks a row even if an answering button has focus.
  if (target.matches("button, a, summary")) return key === "Enter" || (key === " " && !target.closest("#actions"));
  return (key === " " || key.length > 1) && target.matches(".scroller:not([role=listbox])");
}

/** @param {Section[]} sections */
export function listenForKeys(sections) {
  document.addEventListener("keydown", (event) => {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (event.defaultPrevented || dialog.isOpen() || hasModifier || isTextField(event.target)) return;
    if (guard.continuesTyping(event) || (event.key === "Enter" && event.repeat)) {
      event.preventDefault();
      return guard.recordTyping(event);
    }
    if (isNativeKey(event)) return;
    const bindings = sections.flatMap((section) => (section.isActive() ? section.bindings : []));
    const binding = bindings.find(({ keys }) => keys.includes(event.key));
    if (!binding) return void (/^\p{L}$/u.test(event.key) && guard.recordTyping(event));
    event.preventDefault();
    if (binding.repeats || !event.repeat) void reportErrors(() => binding.command(event));
  });
}
