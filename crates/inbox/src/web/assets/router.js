// The page's position, kept in the URL's fragment as `#/PAGE/ID?q=SEARCH` so that reload, Back and links preserve it.

const PAGES = /** @type {const} */ (["inbox", "agents", "review", "attempts", "denials", "history", "stats"]);

/** @typedef {{ page: typeof PAGES[number], id: string, search: string }} Route */

/** @type {(route: Route) => void} */
let listener = () => {};

/** @returns {Route} */
export function getRoute() {
  const [path, query] = location.hash.split("?");
  const [, name, id = ""] = path.split("/");
  // Unlike `decodeURIComponent`, this never throws on a malformed escape.
  const decodedId = new URLSearchParams(`id=${id}`).get("id") ?? "";
  return { page: PAGES.find((page) => page === name) ?? "inbox", id: decodedId, search: new URLSearchParams(query).get("q") ?? "" };
}

/** @param {Route["page"]} page */
export const formatRoute = (page, id = "", search = "") =>
  `#/${page}${id && `/${encodeURIComponent(id)}`}${search && `?${new URLSearchParams({ q: search })}`}`;

/**
 * Goes to `fragment`. With `replace`, Back skips the current position.
 * @param {string} fragment
 */
export function navigate(fragment, { replace = false } = {}) {
  if (replace || fragment === location.hash) history.replaceState(null, "", fragment);
  else history.pushState(null, "", fragment);
  listener(getRoute());
}

/**
 * Updates the URL to a position that the page already shows.
 * @param {string} fragment
 */
export function recordPosition(fragment) {
  if (fragment !== location.hash) history.replaceState(null, "", fragment);
}

/** @param {(route: Route) => void} onRoute */
export function startRouter(onRoute) {
  listener = onRoute;
  window.addEventListener("popstate", () => listener(getRoute()));
}
