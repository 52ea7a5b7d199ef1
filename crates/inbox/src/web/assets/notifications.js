// Tells the person of arrivals: through a live region, and through the system while the page is in the background.

import { formatCount, getElement, setChildren } from "./dom.js";
import { formatRoute, navigate } from "./router.js";

/** @import { Frame } from "./types.js" */

const button = getElement("notify");
button.hidden = globalThis.Notification?.permission !== "default";
button.addEventListener("click", async () => (button.hidden = (await Notification.requestPermission()) !== "default"));

/** @type {string | undefined} */
let announcedTicket;

/**
 * @param {Frame} frame
 * @param {boolean} isFirstFrame what already waits when the page opens is not announced
 */
export function announceArrival({ waiting, arrival }, isFirstFrame) {
  if (!arrival || arrival.ticket === announcedTicket) return;
  announcedTicket = arrival.ticket;
  if (isFirstFrame) return;
  setChildren(getElement("announcer"), `${arrival.text}. ${formatCount(waiting, "request")} waiting.`);
  if (document.hasFocus() || globalThis.Notification?.permission !== "granted") return;
  try {
    const options = { body: arrival.text, tag: "askup", renotify: waiting === 1 };
    new Notification(`askup: ${formatCount(waiting, "request")} waiting`, options).addEventListener("click", () => {
      window.focus();
      navigate(formatRoute("inbox", arrival.ticket));
    });
  } catch {
    // Phones let only service workers notify.
  }
}
