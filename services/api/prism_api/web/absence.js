// Why the index has nothing at a height, or no longer has a transaction.

import { statusOf } from "./chains.js";
import { el } from "./dom.js";
import { count, moment, short } from "./format.js";
import { state } from "./layout.js";
import { current, remember } from "./url.js";

export function whyNoBlock({ unit }, height, status) {
  const { complete_from: from, complete_through: through, tip_slot, indexed_slot, healthy } = status;
  const gap = [...status.gaps, ...status.accepted_gaps].find((each) => each.from <= height && height <= each.to);
  if (gap) return state(`This ${unit} is in a gap`, gap.reason);
  if (status.withdrawn.some(({ slot }) => slot === height)) return state("Withdrawn", "No other block has taken its place.");
  if (status.proof === "by address" && height <= status.stored_through && !(height < from)) {
    return state(`This ${unit} was not fetched`, "Prism follows only the watched wallets, and found nothing for them here.");
  }
  if (through == null) return state(`This ${unit} is not indexed`, "No range is complete yet.");
  if (height < from) return state(`This ${unit} is before the index`, `The index starts at ${count(from)}.`);
  if (height <= through) return state(`This ${unit} was skipped`, "The chain has no block here.");
  const tip = Math.max(tip_slot, indexed_slot);
  return height > tip && healthy && status.sources.length
    ? state(`This ${unit} is in the future`, `The chain is at ${count(tip)}.`)
    : state(`This ${unit} is not indexed yet`, `The index is complete through ${count(through)}.`);
}

/** The blocks that the chain left out at a height, but for one that has come back. */
export const withdrawals = (status, height, hash) =>
  status.withdrawn.filter((block) => block.slot === height && block.hash !== hash).slice(0, 1).map((block) =>
    el("p.banner", `An earlier block here, ${short(block.hash)}, was withdrawn by a reorg at `,
      `${moment(block.withdrawn_at)} UTC.`));

/**
 * A withdrawn transaction leaves no row, so the URL keeps the height at which it was seen.
 * Gives what to say of its past, if anything.
 */
export async function whereItWas(chain, row, signal) {
  const { seen } = current().parameters;
  const height = /^\d{1,15}$/.test(seen) ? Number(seen) : null;
  if (row && height == null && !row.finalized && !signal.aborted) remember({ seen: chain.heightOf(row) });
  if (height == null || (row && chain.heightOf(row) === height)) return null;
  const { withdrawn, complete_from } = await statusOf(chain);
  // Retention also takes rows away.
  if (!withdrawn.some(({ slot }) => slot === height) && !(complete_from != null && complete_from <= height)) return null;
  const was = [`It was seen in ${chain.unit} `, chain.link(height), ", which a reorg took off the chain. "];
  return row
    ? el("p.banner", el("strong", "Included again. "), was, "What is below holds now.")
    : el("p.banner", el("strong", "Withdrawn. "), was, "It has paid nothing, unless a later block includes it.");
}
