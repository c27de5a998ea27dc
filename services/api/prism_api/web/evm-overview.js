// What the overview shows for an EVM chain. The stream is Solana's alone, so these feeds poll.

import * as api from "./api.js";
import { el } from "./dom.js";
import { blockLink, chainName, EVM_CELLS as CELLS } from "./evm-values.js";
import { activity, entry, feed, recent, ROWS } from "./feed.js";
import { clock, plural, short } from "./format.js";
import { poll } from "./poll.js";
import { finality } from "./values.js";

const TOTALS = {
  total_transactions: "Transactions",
  total_failed: "Failed transactions",
  total_token_transfers: "Token transfers",
  total_transfers: "Large transfers",
  total_accounts: "Senders",
};

const blockEntry = (row) =>
  entry([el("b", CELLS.Block(row)), " ", finality(row)], el("span.mono", short(row.block_hash)),
    plural(row.transaction_count, "transaction"), `${clock(row.timestamp)} UTC`);

const transferEntry = (amount) => (row) =>
  entry(amount(row), CELLS.Transaction(row),
    [CELLS.From(row), " → ", CELLS.To(row)], ["block ", CELLS.Block(row)]);

const newestFirst = (a, b) => b.block_number - a.block_number || b.tx_index - a.tx_index;

function feeds(chain, signal) {
  const lists = [
    feed("Blocks", blockEntry),
    feed("Large transfers", transferEntry(CELLS.Value)),
    feed("Token transfers", transferEntry(CELLS.Amount)),
  ];
  const { node, connected } = activity("trio", lists, signal);

  /** Rows are replaced, not merged, so those of a withdrawn block go. */
  async function load() {
    try {
      const [blocks, tokens] = await Promise.all(
        ["blocks", "token-transfers"].map((path) => api.evm(chain, path, { limit: ROWS })));
      const large = await recent(blocks.data[0]?.block_number ?? 0,
        (from_block, limit) => api.evm(chain, "transfers", { from_block, limit }));
      large.data.sort(newestFirst);
      [blocks, large, tokens].forEach((page, i) => (lists[i].rows = page.data.slice(0, ROWS)));
      connected(true);
    } catch (error) {
      lists.forEach((list) => list.fail(error, load));
      connected(false);
    }
  }
  poll(load, signal);
  return node;
}

export const evmChain = (chain) => ({
  name: chainName(chain),
  unit: "Block",
  link: (number) => blockLink(chain, number),
  totals: TOTALS,
  stats: () => api.evm(chain, "stats"),
  status: ({ evm, lost_offsets }) => ({ ...evm[Number(chain)], lost_offsets }),
  blocks: (filters) => api.evm(chain, "blocks", filters),
  isParent: (block, child) => block.block_hash === child.parent_hash,
  sample: (block) => ({ made: block.timestamp, arrived: block.created_at, all: block.transaction_count }),
  caption: () => "Failed ones included · UTC",
  feeds: (signal) => feeds(chain, signal),
});
