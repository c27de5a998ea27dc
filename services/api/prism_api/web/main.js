// Shows the view that the URL's hash names.

import { addressView } from "./address.js";
import { el, fill } from "./dom.js";
import { state } from "./layout.js";
import { memoHexView, memoView } from "./memo.js";
import { overview } from "./overview.js";
import { numberView, wireSearch } from "./search.js";
import { slotView } from "./slot.js";
import { transactionView } from "./transaction.js";

const VIEWS = new Map([
  ["tx", transactionView],
  ["address", addressView],
  ["slot", slotView],
  ["memo", memoView],
  ["memo-hex", memoHexView],
  ["number", numberView],
]);

const main = document.querySelector("main");
let current = new AbortController();

function hashParts() {
  try {
    return location.hash.replace(/^#\/?/, "").split("/").map(decodeURIComponent);
  } catch {
    return ["malformed"];
  }
}

function show() {
  current.abort();
  current = new AbortController();
  const [name, ...keys] = hashParts();
  const view = keys[0] && VIEWS.get(name);
  if (!name) fill(main, overview(current.signal));
  else if (view) fill(main, view(...keys));
  else fill(main, state("No such page", el("a", { href: "#/" }, "Go to the overview")));
  document.title = view ? `${keys[0].slice(0, 24)} · Prism` : "Prism";
}

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
wireSearch(document.querySelector("#search"));
show();
