// DOM construction. A string only ever becomes a text node, and the content security policy forbids anything else.

/** @import { Child } from "./types.js" */

/**
 * Returns the element with `id`, and throws unless it is an instance of `type`.
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new TypeError(`#${id} is missing or has the wrong type`);
  return /** @type {T} */ (element);
}

/**
 * Creates an element: `el("span.tag.bad", { title }, "denied")`. The properties are optional.
 * @param {string} selector a tag name followed by class names
 * @param {...(Child | Record<string, unknown>)} rest
 * @returns {HTMLElement}
 */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  return setChildren(element, /** @type {Child[]} */ (rest));
}

/**
 * Replaces the children of `element`, skipping `false`, `null`, `undefined` and empty strings.
 * @param {HTMLElement} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  const fragment = document.createDocumentFragment();
  /** @param {Child} child */
  const append = (child) => {
    if (Array.isArray(child)) child.forEach(append);
    else if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(String(child));
  };
  append(children);
  element.replaceChildren(fragment);
  return element;
}

/** @type {WeakMap<HTMLElement, string>} */
const renderedData = new WeakMap();

/**
 * Renders `data` into `element` unless it already shows equal data, which preserves the text selection. Focus moves to
 * the new element with the same `name` or `href`.
 * @template T
 * @param {HTMLElement} element
 * @param {T} data
 * @param {(data: T) => Child} render
 */
export function renderIfChanged(element, data, render) {
  const signature = JSON.stringify(data);
  if (renderedData.get(element) === signature) return;
  renderedData.set(element, signature);
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  setChildren(element, render(data));
  const attribute = ["name", "href"].find((name) => focused?.hasAttribute(name));
  const successor = attribute && element.querySelector(`[${attribute}="${CSS.escape(focused?.getAttribute(attribute) ?? "")}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Renders a description list. A pair with an empty value is omitted.
 * @param {...[string, Child]} pairs
 */
export function renderFacts(...pairs) {
  const present = pairs.filter(([, value]) => (Array.isArray(value) ? value.length : value));
  return el("dl.facts", present.map(([name, value]) => [el("dt", name), el("dd", value)]));
}

/** @param {string} text */
export function showToast(text, isError = false) {
  const toast = el(isError ? "p.bad" : "p", text);
  const toasts = getElement("toasts");
  toasts.append(toast);
  if (toasts.childElementCount > 2) toasts.firstElementChild?.remove();
  setTimeout(() => toast.remove(), isError ? 9000 : 3000);
}

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Calls `action`, and shows a toast if it throws or rejects.
 * @param {() => unknown} action
 */
export async function reportErrors(action) {
  try {
    await action();
  } catch (error) {
    showToast(getErrorMessage(error), true);
  }
}

/**
 * Whether the end of `element` is below the viewport of `scroller`.
 * @param {Element} scroller
 * @param {Element} element
 */
export const overflowsBelow = (scroller, element) =>
  element.getBoundingClientRect().bottom > scroller.getBoundingClientRect().bottom + 1;

/** @param {Element} scroller */
export const scrollPages = (scroller, pageCount = 1) => scroller.scrollBy(0, scroller.clientHeight * 0.9 * pageCount);

/** @param {EventTarget | null} target */
export const isTextField = (target) =>
  target instanceof Element && target.matches("textarea, select, input:not([type=radio], [type=checkbox])");
