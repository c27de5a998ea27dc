// What the overview shows for Solana.

import * as api from "./api.js";
import { el } from "./dom.js";
import { feeds } from "./feeds.js";
import { route, slotLink } from "./values.js";

const TOTALS = {
  total_transactions: "Successful transactions",
  total_failed: "Failed transactions",
  total_memos: "Memos",
  total_transfers: "Large transfers",
  total_accounts: "Fee payers",
};

export const solana = {
  name: "Solana",
  unit: "Slot",
  link: slotLink,
  totals: TOTALS,
  stats: api.stats,
  status: (all) => all,
  blocks: api.blocks,
  isParent: (block, child) => block.slot === child.parent_slot,
  sample: ({ block_time, created_at, counts: { success = 0, failed = 0 } }) =>
    ({ made: block_time, arrived: created_at, all: success + failed, failed }),
  caption: () => [
    el("span", "Votes left out · UTC"),
    el("span.legend", el("span.success", "Successful"), el("span.failed", "Failed")),
  ],
  feeds,
};

/** For the bare URL. It is decided on each poll, since the page may open before any block. */
export const solanaOrFirstEvm = {
  ...solana,
  status(all) {
    const [first] = Object.keys(all.evm);
    if (first && all.tip_slot == null && all.indexed_slot == null) location.replace(route("evm", first));
    return all;
  },
};
