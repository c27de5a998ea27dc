// Works out what the search box holds.

import { el } from "./dom.js";
import { blockMatches } from "./evm-search.js";
import { heading } from "./layout.js";
import { exactMemos } from "./memo.js";
import { slotSummary } from "./slot.js";
import { route } from "./values.js";

const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/** How many bytes a key stands for; 0 for text that cannot be one. */
function keyBytes(text) {
  if (!/^[1-9A-HJ-NP-Za-km-z]{32,88}$/.test(text)) return 0;
  const value = [...text].reduce((sum, digit) => sum * 58n + BigInt(BASE58.indexOf(digit)), 0n);
  return text.match(/^1*/)[0].length + (value ? Math.ceil(value.toString(16).length / 2) : 0);
}

function viewFor(text) {
  // The page shows slots with commas, so people paste them that way.
  if (/^(\d{1,15}|\d{1,3}(,\d{3}){1,4})$/.test(text)) return "number";
  if (/^0x([0-9a-f]{40}|[0-9a-f]{64})$/i.test(text)) return "hex";
  return { 32: "address", 64: "tx" }[keyBytes(text)] ?? "memo";
}

export function wireSearch(form) {
  const box = form.elements.q;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = box.value.trim();
    if (text) location.hash = route(viewFor(text), text);
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}

export const numberView = (text) => [
  heading("Search", text, el("span.muted", "A number can be a slot, a block or a memo.")),
  blockMatches(text.replaceAll(",", "")),
  slotSummary(text.replaceAll(",", "")),
  exactMemos({ memo: text }),
  el("p", el("a", { href: route("memo", text) }, "Find memos that start with it")),
];
