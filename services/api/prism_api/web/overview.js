// The front page. One poll keeps the totals, the charts and the watermark current.

import * as api from "./api.js";
import { charts } from "./charts.js";
import { el, fill, refill } from "./dom.js";
import { feeds } from "./feeds.js";
import { count, duration } from "./format.js";
import { facts, loading, panel } from "./layout.js";
import { verdict, watermark } from "./watermark.js";

const POLL_MS = 2000;
const HISTORY = 500;
const NEWEST = 40;

const TOTALS = {
  total_transactions: "Successful transactions",
  total_failed: "Failed transactions",
  total_memos: "Memos",
  total_transfers: "Large transfers",
  total_accounts: "Fee payers",
};

const totals = (stats) =>
  facts("totals", Object.entries(TOTALS).map(([key, label]) => [label, count(stats[key])]));

/** Reads only the newest blocks, as long as they link to those already held. */
async function recentBlocks(held) {
  if (held.length) {
    const { data } = await api.blocks({ limit: NEWEST });
    const parent = held.findIndex((block) => block.slot === data.at(-1)?.parent_slot);
    if (parent >= 0) return [...data, ...held.slice(parent)].slice(0, HISTORY);
  }
  return (await api.blocks({ limit: HISTORY })).data;
}

function lastBlock([block]) {
  if (!block) return "Waiting for the first block. Start ingest, or try prism demo.";
  const seconds = Math.round((Date.now() - Date.parse(block.created_at)) / 1000);
  return `Newest block received ${seconds < 5 ? "just now" : `${duration(seconds)} ago`}`;
}

export function overview(signal) {
  const [outage, age, health] = [el("div", { role: "alert" }), el("span.muted"), el("span")];
  const [numbers, marks] = [el("div", totals({})), el("div", loading())];
  const plots = charts(signal);
  let blocks = [];

  async function refresh() {
    let stats, status;
    [stats, status, blocks] = await Promise.all([api.stats(), api.status(), recentBlocks(blocks)]);
    fill(outage);
    refill(age, lastBlock(blocks));
    refill(numbers, totals(stats));
    refill(health, verdict(status));
    refill(marks, watermark(status));
    plots.show(blocks);
  }

  function report(error) {
    fill(age);
    fill(health);
    refill(outage, el("p.banner", el("strong", "Not up to date. "), error.message, " Retrying…"));
  }

  async function poll() {
    if (signal.aborted) return;
    if (!document.hidden) await refresh().catch(report);
    setTimeout(poll, POLL_MS);
  }
  poll();

  return [
    el("div.title", el("h1", "Solana"), age),
    outage,
    numbers,
    plots.node,
    panel("Completeness", health, marks),
    feeds(signal),
  ];
}
