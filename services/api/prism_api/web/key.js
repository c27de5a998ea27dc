// The API key, when the server wants one. It is kept for this tab, and sent only in a header.

import { el } from "./dom.js";
import { panel } from "./layout.js";

const ITEM = "prism-api-key";

/** A browser that blocks site data throws here; the key then lasts until a reload. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export let key = stored((storage) => storage.getItem(ITEM));

/** Announces `keychange`. Null forgets the key. */
export function setKey(value) {
  key = value;
  stored((storage) => (value ? storage.setItem(ITEM, value) : storage.removeItem(ITEM)));
  dispatchEvent(new Event("keychange"));
}

export function keyView() {
  const box = el("input", {
    type: "password", "aria-label": "API key", placeholder: "API key", autocomplete: "off",
    // Anything else cannot go in a header.
    required: "", pattern: "\\s*[!-~]+\\s*", title: "One key, in ASCII with no spaces",
  });
  function onsubmit(event) {
    event.preventDefault();
    setKey(box.value.trim().replace(/^(["'])(.+)\1$/, "$2"));
  }
  return el("div.key", panel("This server needs an API key", null,
    el("div.body",
      el("p.muted", "Ask whoever runs it for one. It is kept until you close this tab."),
      el("form", { onsubmit }, box, el("button.primary", "Continue")),
      key && el("p.bad", { role: "alert" }, "That key was not accepted."))));
}
