// A diff of any length. The server wraps its lines to rows of one height, and only those near the viewport exist.

import { renderSpans } from "./card.js";
import { callServer } from "./connection.js";
import { el, getErrorMessage, setChildren } from "./dom.js";

/** @import { DiffRow, Review } from "./types.js" */

const ROW_HEIGHT = 20;
const CHUNK_ROWS = 64;
const PREFETCH_CHUNKS = 2;
/** The width of the line numbers and the sign, and the padding after the text. */
const GUTTER_COLUMNS = 15;
const NARROW_GUTTER_COLUMNS = 9;
const NARROW_COLUMNS = 70;

export class DiffPane {
  element = el("div.diff.scroller.mono", { tabIndex: 0, role: "group" });
  #spacer = el("div.space");
  /** @type {Map<number, { element: HTMLElement, rows: DiffRow[] }>} */
  #chunks = new Map();
  #columns = 0;
  #rowCount = 0;
  /** @type {number[]} */
  #fileRows = [];
  /** The row that the keys have selected. */
  #cursor = -1;
  #isLoading = false;
  #review;
  #callbacks;

  /**
   * @param {Review} review
   * @param {{ onLine?: (row: DiffRow, fileIndex: number) => void, hasComment?: (lineIndex: number) => boolean, onFile?: (fileIndex: number) => void }} callbacks
   */
  constructor(review, callbacks) {
    this.#review = review;
    this.#callbacks = callbacks;
    this.element.ariaLabel = `Changes by ${review.agentName}`;
    this.element.append(this.#spacer);
    this.element.addEventListener("scroll", () => this.#onScroll(), { passive: true });
    this.#spacer.addEventListener("click", (event) => {
      if (!getSelection()?.isCollapsed) return;
      this.#setCursor(Math.floor((event.clientY - this.#spacer.getBoundingClientRect().top) / ROW_HEIGHT));
      this.#activateCursor();
    });
    new ResizeObserver(() => this.#onResize()).observe(this.element);
  }

  #onResize() {
    if (!this.element.clientWidth) return;
    const probe = el("span.probe", "0".repeat(100));
    this.#spacer.append(probe);
    const totalColumns = Math.floor((100 * this.element.clientWidth) / probe.getBoundingClientRect().width);
    probe.remove();
    const isNarrow = totalColumns < NARROW_COLUMNS;
    const columns = Math.max(1, totalColumns - (isNarrow ? NARROW_GUTTER_COLUMNS : GUTTER_COLUMNS));
    if (columns !== this.#columns) {
      this.element.classList.toggle("narrow-gutter", isNarrow);
      [this.#columns, this.#rowCount] = [columns, 0];
      this.#chunks.clear();
      setChildren(this.#spacer);
    }
    void this.#loadChunks();
  }

  #onScroll() {
    this.#callbacks.onFile?.(this.#findFile(Math.ceil(this.element.scrollTop / ROW_HEIGHT)));
    void this.#loadChunks();
  }

  /** @param {number} row */
  #findFile = (row) => Math.max(0, this.#fileRows.findLastIndex((first) => first <= row));

  /** Returns the chunks that should exist, the visible ones first. */
  #listNeededChunks() {
    if (!this.#rowCount) return [0];
    const { scrollTop, clientHeight } = this.element;
    const [first, last] = [scrollTop, scrollTop + clientHeight].map((top) => Math.floor(top / ROW_HEIGHT / CHUNK_ROWS));
    const visible = Array.from({ length: last - first + 1 }, (_, index) => first + index);
    const nearby = Array.from({ length: PREFETCH_CHUNKS }, (_, index) => [last + index + 1, first - index - 1]).flat();
    return [...visible, ...nearby].filter((chunk) => chunk >= 0 && chunk * CHUNK_ROWS < this.#rowCount);
  }

  #findMissingChunk = () => this.#listNeededChunks().find((chunk) => !this.#chunks.has(chunk));

  async #loadChunks() {
    if (this.#isLoading || !this.#columns) return;
    this.#isLoading = true;
    try {
      for (let chunk = this.#findMissingChunk(); chunk !== undefined; chunk = this.#findMissingChunk()) {
        const columns = this.#columns;
        const request = { handle: this.#review.handle, columns, first: chunk * CHUNK_ROWS, count: CHUNK_ROWS };
        const { rowCount, fileRows, rows } = await callServer("diffRows", request);
        if (columns !== this.#columns) continue;
        [this.#rowCount, this.#fileRows] = [rowCount, fileRows ?? this.#fileRows];
        this.#spacer.style.height = `${Math.max(2, rowCount) * ROW_HEIGHT}px`;
        this.#addChunk(chunk, rows);
      }
    } catch (error) {
      this.#chunks.clear();
      setChildren(this.#spacer, el("p.callout", getErrorMessage(error)));
    }
    this.#isLoading = false;
  }

  /**
   * @param {number} chunk
   * @param {DiffRow[]} rows
   */
  #addChunk(chunk, rows) {
    const needed = this.#listNeededChunks();
    for (const [index, { element }] of this.#chunks) {
      if (!needed.includes(index) && this.#chunks.delete(index)) element.remove();
    }
    const element = el("div.diff-chunk", rows.map(renderRow), !this.#rowCount && el("p.dim", "No changes."));
    element.style.top = `${chunk * CHUNK_ROWS * ROW_HEIGHT}px`;
    // In the order of the rows, so that a screen reader and a text selection follow the diff.
    const next = [...this.#chunks.keys()].filter((index) => index > chunk).toSorted((a, b) => a - b)[0];
    this.#spacer.insertBefore(element, this.#chunks.get(next)?.element ?? null);
    this.#chunks.set(chunk, { element, rows });
    this.updateMarks();
  }

  /** Shows which rows have a comment, and which has the cursor. */
  updateMarks() {
    for (const [chunk, { element, rows }] of this.#chunks) {
      rows.forEach((row, offset) => {
        const { classList } = element.children[offset];
        classList.toggle("cursor", chunk * CHUNK_ROWS + offset === this.#cursor);
        classList.toggle("commented", Boolean(this.#callbacks.hasComment?.(row.lineIndex)));
      });
    }
  }

  /** @param {number} row */
  #setCursor(row) {
    this.#cursor = Math.max(0, Math.min(this.#rowCount - 1, row));
    this.updateMarks();
  }

  /**
   * Moves the cursor by `rowCount`, starting from the viewport if it has been scrolled out of sight.
   * @param {number} rowCount
   */
  moveCursor(rowCount) {
    const { scrollTop, clientHeight } = this.element;
    const isVisible = this.#cursor * ROW_HEIGHT >= scrollTop - ROW_HEIGHT && this.#cursor * ROW_HEIGHT < scrollTop + clientHeight;
    this.#setCursor((isVisible ? this.#cursor : Math.floor(scrollTop / ROW_HEIGHT) - 1) + rowCount);
    const top = this.#cursor * ROW_HEIGHT;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
  }

  /** Activates the line at the cursor or, if that is out of sight, the first visible one. */
  commentAtCursor() {
    this.moveCursor(0);
    this.#activateCursor();
  }

  /** Calls `onLine` with the line at the cursor. */
  #activateCursor() {
    const rows = this.#chunks.get(Math.floor(this.#cursor / CHUNK_ROWS))?.rows.slice(0, (this.#cursor % CHUNK_ROWS) + 1);
    const row = rows?.findLast(({ isContinuation }) => !isContinuation) ?? rows?.at(-1);
    if (row) this.#callbacks.onLine?.(row, this.#findFile(this.#cursor));
  }

  /** @param {number} fileIndex */
  scrollToFile(fileIndex) {
    const row = this.#fileRows[fileIndex];
    if (row === undefined) return;
    this.#setCursor(row);
    this.element.scrollTop = row * ROW_HEIGHT;
    this.#callbacks.onFile?.(fileIndex);
  }

  /** @param {number} offset */
  moveByFiles(offset) {
    this.moveCursor(0);
    this.scrollToFile(this.#findFile(this.#cursor) + offset);
  }
}

/** @param {DiffRow} row */
const renderRow = ({ kind, isContinuation, oldNumber, newNumber, spans }) =>
  el(`div.diff-row.diff-${kind}${isContinuation ? ".continued" : ""}`, el("span.old", oldNumber), el("span.new", newNumber), el("span.code", renderSpans(spans)));
