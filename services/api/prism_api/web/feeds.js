// The newest memos and large transfers: first from the lists, then from the stream.

import * as api from "./api.js";
import { el, fill, refill } from "./dom.js";
import { failure, loading, panel, state } from "./layout.js";
import { addressLink, badge, memoLink, slotLink, sol, transactionLink } from "./values.js";

const ROWS = 6;
const DRAW_MS = 500; // mainnet sends rows faster than anyone can read
const RECENT_SLOTS = 20;

const entry = (row, what, detail) =>
  el("li",
    el("div.what", what), el("div.end", transactionLink(row.signature)),
    el("div.note", detail), el("div.note.end", "slot ", slotLink(row.slot)));

const memoEntry = (row) =>
  entry(row, memoLink(row), row.success ? "Succeeded" : el("span.bad", "Failed"));

const transferEntry = (row) =>
  entry(row, sol(row.lamports), [addressLink(row.sender), " → ", addressLink(row.receiver)]);

/** That list is sorted by size, so it is narrowed to the newest slots that fill the feed. */
async function recentTransfers() {
  const { indexed_slot } = await api.status();
  for (let slots = RECENT_SLOTS; ; slots *= 50) {
    const from_slot = Math.max(0, indexed_slot - slots);
    const page = await api.largeTransfers({ from_slot, limit: 500 });
    if (page.data.length >= ROWS || from_slot === 0) return page;
  }
}

function feed(title, read, render) {
  const box = el("div", loading());
  let rows = null;

  function add(...more) {
    const byId = new Map([...(rows ?? []), ...more].map((row) => [row.id, row]));
    rows = [...byId.values()].sort((a, b) => Number(BigInt(b.id) - BigInt(a.id))).slice(0, ROWS);
  }

  function draw() {
    // Rows must not slip away from under the keyboard or the pointer.
    if (!rows || box.querySelector("a:focus-visible, a:hover")) return;
    if (!rows.length) return refill(box, state(`No ${title.toLowerCase()} yet`, "New ones appear here."));
    refill(box, el("ol.feed", rows.map(render)));
  }

  async function load() {
    try {
      add(...(await read()).data);
    } catch (error) {
      if (!rows) fill(box, failure(error, load));
    }
  }

  function withdraw(slot) {
    rows &&= rows.filter((row) => row.slot !== slot);
    load();
  }
  return { add, draw, load, withdraw, node: panel(title, null, box) };
}

export function feeds(signal) {
  const memos = feed("Memos", () => api.memos({ limit: ROWS }), memoEntry);
  const transfers = feed("Large transfers", recentTransfers, transferEntry);
  const both = [memos, transfers];
  const [light, button] = [el("span", { role: "status" }), el("button", { onclick: toggle }, "Pause")];
  let [paused, open] = [false, false];

  function showState() {
    if (paused) refill(light, badge("plain", "Paused"));
    else refill(light, open ? badge("good", "Live") : badge("warn", "Connecting"));
  }

  function toggle() {
    paused = !paused;
    fill(button, paused ? "Resume" : "Pause");
    showState();
  }

  function onState(isOpen) {
    open = isOpen;
    showState();
    // Covers what arrived before the stream opened.
    if (open) both.forEach((each) => each.load());
  }

  const handlers = {
    memo: memos.add,
    transfer: transfers.add,
    withdrawn: ({ slot }) => both.forEach((each) => each.withdraw(slot)),
  };

  // A browser gives a host six connections, so a hidden tab must not keep one.
  let watching = new AbortController();
  function watch() {
    watching.abort();
    watching = new AbortController();
    onState(false);
    if (!document.hidden) api.stream(handlers, onState, watching.signal);
  }

  const timer = setInterval(() => paused || both.forEach((each) => each.draw()), DRAW_MS);
  document.addEventListener("visibilitychange", watch, { signal });
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    watching.abort();
  });
  both.forEach((each) => each.load().then(each.draw));
  watch();

  return [
    el("div.title", el("div.row", el("h2", "Latest activity"), light), button),
    el("div.pair", both.map((each) => each.node)),
  ];
}
