// Short lists of the newest rows, and the frame that pauses them.

import { el, fill, refill } from "./dom.js";
import { failure, loading, panel, state } from "./layout.js";
import { badge } from "./values.js";

export const ROWS = 6;
const DRAW_MS = 500; // mainnet sends rows faster than anyone can read
const RECENT_BLOCKS = 20;

export const entry = (what, key, detail, place) =>
  el("li", el("div.what", what), el("div.end", key), el("div.note", detail), el("div.note.end", place));

/** Narrows a list that is sorted by size to the newest blocks that fill a feed. */
export async function recent(top, read) {
  for (let blocks = RECENT_BLOCKS; ; blocks *= 50) {
    const from = Math.max(0, top - blocks);
    const page = await read(from, 500);
    if (page.data.length >= ROWS || from === 0) return page;
  }
}

/** Its owner sets `rows`. */
export function feed(title, render) {
  const box = el("div", loading());
  const list = {
    rows: null,
    node: panel(title, null, box),
    fail: (error, retry) => list.rows || refill(box, failure(error, retry)),
    draw() {
      // Rows must not slip away from under the keyboard or the pointer.
      if (!list.rows || box.querySelector("a:focus-visible, a:hover")) return;
      refill(box, list.rows.length ? el("ol.feed", list.rows.map(render))
        : state(`No ${title.toLowerCase()} yet`, "New ones appear here."));
    },
  };
  return list;
}

/** Draws the feeds unless paused. `connected(isOpen)` sets the light. */
export function activity(look, lists, signal) {
  const [light, button] = [el("span", { role: "status" }), el("button", { onclick: toggle }, "Pause")];
  let [paused, open] = [false, false];

  function connected(isOpen) {
    open = isOpen;
    if (paused) refill(light, badge("plain", "Paused"));
    else refill(light, open ? badge("good", "Live") : badge("warn", "Connecting"));
  }

  function toggle() {
    paused = !paused;
    fill(button, paused ? "Resume" : "Pause");
    connected(open);
  }

  const timer = setInterval(() => paused || lists.forEach((each) => each.draw()), DRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  const node = [
    el("div.title", el("div.row", el("h2", "Latest activity"), light), button),
    el(`div.${look}`, lists.map((each) => each.node)),
  ];
  return { node, connected };
}
