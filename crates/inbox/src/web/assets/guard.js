// The one gate between a gesture and an action with consequences. A gesture passes only if it began after the screen
// had been stable for long enough to be aimed at, and is no continuation of an earlier gesture.

import { isTextField } from "./dom.js";

/** After a change that the person asked for, such as moving the selection. */
export const EXPECTED_CHANGE_MS = 200;
/** After an answering key, and after a dialog opens. */
export const REPEAT_MS = 500;
/** After a change that the person did not ask for. */
export const UNEXPECTED_CHANGE_MS = 800;
/** After any click or tap. Operating systems allow 500 ms between the two halves of a double click. */
const DOUBLE_CLICK_MS = 600;
/** Characters at shorter intervals than this belong to one run of typing. */
const TYPING_GAP_MS = 1000;
/** How long an approving key waits for the rest of a word. It ends within `REPEAT_MS`, so it slows no series of answers. */
const WORD_LOOKAHEAD_MS = 250;

let heldUntil = 0;
let typingUntil = 0;
let pointerDownTime = 0;
let releaseTimer = 0;
/** @type {(() => void)[]} */
const listeners = [];

export const isHeld = () => performance.now() < heldUntil;

/**
 * Calls `listener` whenever a hold starts or ends.
 * @param {() => void} listener
 */
export const onChange = (listener) => listeners.push(listener);

function notifyListeners() {
  clearTimeout(releaseTimer);
  if (isHeld()) releaseTimer = setTimeout(notifyListeners, heldUntil - performance.now() + 1);
  listeners.forEach((listener) => listener());
}

/**
 * Rejects every gesture that begins before `startTime + durationMs`.
 * @param {number} durationMs
 */
export function hold(durationMs, startTime = performance.now()) {
  heldUntil = Math.max(heldUntil, startTime + durationMs);
  notifyListeners();
}

/** Holds until the current run of typing has ended. Call it when a text field closes or loses focus. */
export const holdWhileTyping = () => hold(0, typingUntil);

/**
 * Returns whether `event` may trigger an action with consequences. Either way it blocks an immediate repetition.
 * The event's own time is compared, because a busy page handles a gesture long after it was made.
 * @param {UIEvent} event
 */
export function admit(event) {
  const isPointer = event instanceof MouseEvent && event.detail > 0;
  const isRepetition = event instanceof KeyboardEvent ? event.repeat : event.detail > 1;
  const isAdmitted = !isRepetition && (isPointer ? pointerDownTime : event.timeStamp) >= heldUntil;
  hold(REPEAT_MS, event.timeStamp);
  return isAdmitted;
}

/**
 * Treats the characters that follow `event` as text, not as commands.
 * @param {Event} event
 */
export function expectTyping(event) {
  typingUntil = event.timeStamp + TYPING_GAP_MS;
}

/**
 * Records a character that was typed outside a text field and was not meant as a command.
 * @param {Event} event
 */
export function recordTyping(event) {
  expectTyping(event);
  holdWhileTyping();
}

/**
 * Whether `event` continues a run of typing. `j` and `k` are rare in text, so they keep navigating.
 * @param {KeyboardEvent} event
 */
export const continuesTyping = (event) =>
  event.timeStamp < typingUntil && /^(?![jk]$)([\p{L} ]|Enter)$/u.test(event.key);

/**
 * Resolves to whether more text follows the key of `event`, which then began a word and is no command.
 * @param {KeyboardEvent} event
 * @returns {Promise<boolean>}
 */
export const beginsWord = (event) =>
  new Promise((resolve) => {
    const signal = AbortSignal.timeout(WORD_LOOKAHEAD_MS);
    const onKey = (/** @type {KeyboardEvent} */ next) => {
      if (next.key === event.key || next.ctrlKey || next.metaKey || !/^(?![jk]$)[\p{L} ]$/u.test(next.key)) return;
      next.preventDefault();
      recordTyping(next);
      resolve(true);
    };
    document.addEventListener("keydown", onKey, { capture: true, signal });
    signal.addEventListener("abort", () => resolve(false));
  });

document.addEventListener("pointerdown", (event) => (pointerDownTime = event.timeStamp), { capture: true });
// In the bubble phase, so that the click's own handler has already called `admit`. A form field moves nothing.
document.addEventListener("click", (event) => {
  const isField = event.target instanceof Element && event.target.closest("label, input, textarea, select");
  if (event.detail > 0 && !isField) hold(DOUBLE_CLICK_MS, event.timeStamp);
});
document.addEventListener("input", (event) => {
  if (isTextField(event.target)) expectTyping(event);
});
// The click that activates a window, and the keys that were meant for another one, land on whatever is there.
window.addEventListener("focus", () => hold(REPEAT_MS));
document.addEventListener("visibilitychange", () => hold(REPEAT_MS));
