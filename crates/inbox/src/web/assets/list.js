// A list box of any length, of which only the rows near the viewport exist.

import { el, renderIfChanged } from "./dom.js";

/** @import { Child, ListWindow, RowRange } from "./types.js" */

const OVERSCAN_ROWS = 16;
/** The requested range moves in steps of this many rows, so that most scroll events request nothing. */
const RANGE_STEP = 8;

/** @template {{ key: string, marked?: boolean }} Row */
export class VirtualList {
  /** @type {Map<string, HTMLElement>} */
  #elements = new Map();
  #spacer = el("div.space", { role: "presentation" });
  #range = { first: -1, count: 0 };
  /** @type {string | undefined} */
  #selectedKey;
  #box;
  #rowHeight;
  #callbacks;

  /**
   * @param {HTMLElement} box
   * @param {number} rowHeight
   * @param {{ render: (row: Row) => Child, onClick: (key: string, event: MouseEvent) => void, onRange: (range: RowRange) => void }} callbacks
   */
  constructor(box, rowHeight, callbacks) {
    this.#box = box;
    this.#rowHeight = rowHeight;
    this.#callbacks = callbacks;
    box.append(this.#spacer);
    box.addEventListener("click", (event) => {
      const key = event.target instanceof HTMLElement && event.target.dataset.key;
      if (key) callbacks.onClick(key, event);
    });
    box.addEventListener("scroll", () => this.requestRange(), { passive: true });
    new ResizeObserver(() => this.requestRange()).observe(box);
  }

  requestRange(force = false) {
    const first = Math.max(0, Math.floor(this.#box.scrollTop / this.#rowHeight / RANGE_STEP) * RANGE_STEP - OVERSCAN_ROWS);
    const count = Math.min(255, Math.ceil(innerHeight / this.#rowHeight) + 2 * OVERSCAN_ROWS + RANGE_STEP);
    if (!force && first === this.#range.first && count === this.#range.count) return;
    this.#range = { first, count };
    this.#callbacks.onRange(this.#range);
  }

  /**
   * @param {ListWindow<Row>} window
   * @param {string | undefined} selectedKey
   */
  render({ total, first, selected, rows }, selectedKey) {
    this.#spacer.style.height = `${total * this.#rowHeight}px`;
    const keys = new Set(rows.map((row) => row.key));
    for (const [key, element] of this.#elements) {
      if (!keys.has(key) && this.#elements.delete(key)) element.remove();
    }
    this.#box.removeAttribute("aria-activedescendant");
    rows.forEach((row, offset) => {
      const element = this.#elements.get(row.key) ?? this.#createRow(row.key);
      const index = first + offset;
      const occupant = this.#spacer.children.item(offset);
      if (occupant !== element) this.#spacer.insertBefore(element, occupant);
      element.style.top = `${index * this.#rowHeight}px`;
      Object.assign(element, { ariaSelected: index === selected, ariaPosInSet: index + 1, ariaSetSize: total, ariaChecked: row.marked });
      if (index === selected) this.#box.setAttribute("aria-activedescendant", element.id);
      renderIfChanged(element, row, this.#callbacks.render);
    });
    if (selectedKey !== this.#selectedKey && selected !== null) this.#scrollToRow(selected);
    this.#selectedKey = selectedKey;
  }

  /** @param {string} key */
  #createRow(key) {
    const element = el("div.row", { role: "option", id: `${this.#box.id}-${encodeURIComponent(key)}` });
    element.dataset.key = key;
    element.style.height = `${this.#rowHeight}px`;
    this.#elements.set(key, element);
    return element;
  }

  /** @param {number} index */
  #scrollToRow(index) {
    const top = index * this.#rowHeight;
    this.#box.scrollTop = Math.min(top, Math.max(this.#box.scrollTop, top + this.#rowHeight - this.#box.clientHeight));
  }
}
