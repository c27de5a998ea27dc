// A chain's front page. One poll keeps the totals, the charts and the watermark current.

import * as api from "./api.js";
import { charts } from "./charts.js";
import { el, fill, refill } from "./dom.js";
import { chainName } from "./evm-values.js";
import { count, duration } from "./format.js";
import { facts, loading, panel } from "./layout.js";
import { poll } from "./poll.js";
import { route } from "./values.js";
import { verdict, watermark } from "./watermark.js";

const HISTORY = 500;
const NEWEST = 40;

const totals = (chain, stats) =>
  facts("totals", Object.entries(chain.totals).map(([key, label]) => [label, count(stats[key])]));

function switcher(current, { evm }) {
  const chains = Object.keys(evm).map((id) => [chainName(id), route("evm", id)]);
  return chains.length > 0 && el("nav.chains", { "aria-label": "Chains" },
    [["Solana", route("solana")], ...chains].map(([name, href]) =>
      el("a", { href, "aria-current": name === current.name && "page" }, name)));
}

/** Reads only the newest blocks, as long as they link to those already held. */
async function recentBlocks(chain, held) {
  if (held.length) {
    const { data } = await chain.blocks({ limit: NEWEST });
    const parent = held.findIndex((block) => data.length && chain.isParent(block, data.at(-1)));
    if (parent >= 0) return [...data, ...held.slice(parent)].slice(0, HISTORY);
  }
  return (await chain.blocks({ limit: HISTORY })).data;
}

function lastBlock([block]) {
  if (!block) return "Waiting for the first block. Start ingest, or try prism demo.";
  const seconds = Math.round((Date.now() - Date.parse(block.created_at)) / 1000);
  return `Newest block received ${seconds < 5 ? "just now" : `${duration(seconds)} ago`}`;
}

/** `chain` says what differs between chains: see solana-overview.js. */
export function overview(chain, signal) {
  const [outage, age, health] = [el("div", { role: "alert" }), el("span.muted"), el("span")];
  const [choice, numbers, marks] = [el("div"), el("div", totals(chain, {})), el("div", loading())];
  const plots = charts(chain.caption(), signal);
  let blocks = [];

  async function refresh() {
    const all = await api.status();
    if (signal.aborted) return;
    refill(choice, switcher(chain, all));
    const status = chain.status(all);
    let stats;
    [stats, blocks] = await Promise.all([chain.stats(), recentBlocks(chain, blocks)]);
    fill(outage);
    refill(age, lastBlock(blocks));
    refill(numbers, totals(chain, stats));
    refill(health, verdict(status));
    refill(marks, watermark(status, chain));
    plots.show(blocks.map(chain.sample));
  }

  function report(error) {
    fill(age);
    fill(health);
    refill(outage, el("p.banner", el("strong", "Not up to date. "), error.message, " Retrying…"));
  }

  poll(() => refresh().catch(report), signal);

  return [
    choice,
    el("div.title", el("h1", chain.name), age),
    outage,
    numbers,
    plots.node,
    panel("Completeness", health, marks),
    chain.feeds(signal),
  ];
}
