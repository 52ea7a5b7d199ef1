// The page's connection to `askup web`: frames come in, and actions go out.

import { getErrorMessage } from "./dom.js";

/** @import { Actions, Frame, Look } from "./types.js" */

export const token = new URLSearchParams(location.search).get("token") ?? "";
/** The server sends a frame every second, so a longer silence means a dead connection. */
const READ_TIMEOUT_MS = 8000;
const RECONNECT_DELAY_MS = 1000;
/** The fields of a look that change what an answer would apply to. */
const SELECTION_FIELDS = ["ticket", "step", "filter", "expand", "toggle", "markAll"];

/** @type {number | null} */
let tab = null;

/**
 * @param {string} path
 * @param {unknown} body
 * @param {AbortSignal} [signal]
 */
async function post(path, body, signal) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("askup web cannot be reached. If it was started again, open the new address that it printed.");
  });
  if (!response.ok) throw new Error((await response.text()).slice(0, 1000));
  return response;
}

/**
 * Performs the action `name` on the server, and returns its result.
 * @template {keyof Actions} Name
 * @param {Name} name
 * @param {Actions[Name][0]} parameters
 * @returns {Promise<Actions[Name][1]>}
 */
export const callServer = async (name, parameters) => (await post("/api/act", { tab, action: { [name]: parameters } })).json();

let lookCount = 0;
let lastSelectionLook = 0;
/** @type {(Look & { number: number }) | null} */
let queuedLook = null;
let isSending = false;

/**
 * Changes what this tab looks at. One look is in flight at a time, and those that wait for it are merged.
 * @param {Look} change
 */
export function sendLook(change) {
  const isAbsolute = "ticket" in change;
  const { step = 0, toggle = [], ...earlier } = queuedLook ?? /** @type {Look} */ ({});
  queuedLook = {
    ...earlier,
    ...change,
    step: (isAbsolute ? 0 : step) + (change.step ?? 0),
    toggle: [...("markAll" in change ? [] : toggle), ...(change.toggle ?? [])],
    number: ++lookCount,
  };
  if (SELECTION_FIELDS.some((field) => field in change)) lastSelectionLook = lookCount;
  if (!isSending && tab !== null) void flushLooks();
}

async function flushLooks() {
  isSending = true;
  while (queuedLook) {
    const look = queuedLook;
    queuedLook = null;
    await callServer("look", look).catch(() => {
      if (lastSelectionLook <= look.number) lastSelectionLook = 0;
    });
  }
  isSending = false;
}

/**
 * Whether `frame` reflects every change of the selection that the person has made.
 * @param {Frame} frame
 */
export const isCurrent = (frame) => frame.look >= lastSelectionLook;

/**
 * Receives frames for as long as the page is open, and reconnects after each failure.
 * @param {(frame: Frame, isNewTab: boolean) => void} onFrame
 * @param {(reason: string) => void} onDisconnect
 */
export async function receiveFrames(onFrame, onDisconnect) {
  for (;;) {
    const abort = new AbortController();
    let timer = setTimeout(() => abort.abort(), READ_TIMEOUT_MS);
    try {
      const { body } = await post("/api/frames", { tab }, abort.signal);
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      let partialLine = "";
      for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
        clearTimeout(timer);
        timer = setTimeout(() => abort.abort(), READ_TIMEOUT_MS);
        const lines = chunk.value.split("\n");
        lines[0] = partialLine + lines[0];
        partialLine = lines.pop() ?? "";
        for (const line of lines.filter((text) => text.startsWith("data: "))) {
          /** @type {Frame} */
          const frame = JSON.parse(line.slice("data: ".length));
          const isNewTab = tab !== frame.drawn.tab;
          tab = frame.drawn.tab;
          if (isNewTab) lastSelectionLook = 0;
          onFrame(frame, isNewTab);
        }
      }
      onDisconnect("askup web has closed the connection.");
    } catch (error) {
      const isOwnError = error instanceof Error && error.name === "Error";
      onDisconnect(isOwnError ? getErrorMessage(error) : "The connection to askup web was lost.");
    }
    clearTimeout(timer);
    abort.abort();
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
  }
}
