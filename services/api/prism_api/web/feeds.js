// The newest memos and large transfers: first from the lists, then from the stream.

import * as api from "./api.js";
import { el } from "./dom.js";
import { activity, entry, feed, recent, ROWS } from "./feed.js";
import { addressLink, memoLink, slotLink, sol, transactionLink } from "./values.js";

const slotEntry = (row, what, detail) =>
  entry(what, transactionLink(row.signature), detail, ["slot ", slotLink(row.slot)]);

const memoEntry = (row) =>
  slotEntry(row, memoLink(row), row.success ? "Succeeded" : el("span.bad", "Failed"));

const transferEntry = (row) =>
  slotEntry(row, sol(row.lamports), [addressLink(row.sender), " → ", addressLink(row.receiver)]);

async function recentTransfers() {
  const { indexed_slot } = await api.status();
  return recent(indexed_slot, (from_slot, limit) => api.largeTransfers({ from_slot, limit }));
}

function streamed(title, read, render) {
  const list = feed(title, render);

  function add(...more) {
    const byId = new Map([...(list.rows ?? []), ...more].map((row) => [row.id, row]));
    list.rows = [...byId.values()].sort((a, b) => Number(BigInt(b.id) - BigInt(a.id))).slice(0, ROWS);
  }

  const load = () => read().then((page) => add(...page.data), (error) => list.fail(error, load));

  function withdraw(slot) {
    list.rows &&= list.rows.filter((row) => row.slot !== slot);
    load();
  }
  return { ...list, add, load, withdraw };
}

export function feeds(signal) {
  const memos = streamed("Memos", () => api.memos({ limit: ROWS }), memoEntry);
  const transfers = streamed("Large transfers", recentTransfers, transferEntry);
  const both = [memos, transfers];
  const { node, connected } = activity("pair", both, signal);

  function onState(open) {
    connected(open);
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

  document.addEventListener("visibilitychange", watch, { signal });
  signal.addEventListener("abort", () => watching.abort());
  both.forEach((each) => each.load().then(each.draw));
  watch();
  return node;
}
