// Takes the token from a pasted address. An installed page has no address bar to paste it into.

import { getElement } from "./dom.js";

getElement("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = getElement("address", HTMLInputElement).value.trim();
  const token = URL.parse(text)?.searchParams.get("token") ?? text;
  location.replace(`/?${new URLSearchParams({ token })}${location.hash}`);
});
