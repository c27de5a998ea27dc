// How far the index can be trusted, and what is missing.

import { el, svg } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { facts, prose, state } from "./layout.js";
import { route } from "./url.js";

const CONTEXT_SLOTS = 100;
const SCOPES = { watched: "Watched wallets only", unknown: "Not stated by some blocks" };
const WITHDRAWN_LISTED = 20;

/** The slots from a little before the oldest mark up to the tip, to scale. */
function track({ complete_from, complete_through, final_through, tip_slot, indexed_slot, gaps }) {
  const end = Math.max(tip_slot, indexed_slot, complete_through) + 1;
  const final = Math.min(final_through ?? -1, complete_through);
  const start = Math.max(complete_from, (final < 0 ? complete_through : final) - CONTEXT_SLOTS);
  const share = (slots) => `${(100 * slots) / (end - start)}%`;
  const band = (look, first, last) => {
    const from = Math.max(first, start);
    const place = { x: share(from - start), width: share(last + 1 - from), height: "100%" };
    return last >= from && svg(`rect.${look}`, place);
  };
  const key = { final: "Finalized", complete: "Complete", pending: "Pending", gap: "Gap" };
  return el("div.body",
    svg("svg.track", { "aria-hidden": "true" },
      band("complete", start, complete_through),
      band("final", start, final),
      gaps.map((gap) => band("gap", gap.from, gap.to))),
    el("div.scale",
      el("span", count(start)),
      el("span.legend", Object.entries(key).map(([look, label]) => el(`span.${look}`, label))),
      el("span", count(end - 1))));
}

const noBlocksYet = () =>
  state("No blocks yet", prose("For Solana, give ingest `RPC_HTTP_ENDPOINT`, or `STREAM_MODE=grpc` and `GRPC_ENDPOINT`; "
    + "for an EVM chain, `EVM_RPC_ENDPOINT`. Then run `prism up`, or try `prism demo`."));

function reorgs({ withdrawn }, { link, unit }) {
  if (!withdrawn.length) return null;
  const [{ slot, withdrawn_at }] = withdrawn;
  return el("p.body.note", plural(withdrawn.length, "block"), withdrawn.length >= WITHDRAWN_LISTED && " or more",
    ` withdrawn by reorgs. The highest was at ${unit} `, link(slot), `, at ${moment(withdrawn_at)} UTC.`);
}

export const trouble = ({ problems }) =>
  problems.length > 0 && el("p.banner", el("strong", "Not up to date: "), problems[0],
    problems.length > 1 && `, and ${problems.length - 1} more`, ". ", el("a", { href: route("health") }, "What to do"));

export function watermark(status, chain) {
  const { complete_from, complete_through, final_through, tip_slot, dead_letters, gaps, healthy } = status;
  const missing = [["Gaps", count(gaps.length)], ["Dead letters", count(dead_letters)]];
  if (status.indexed_slot == null) return noBlocksYet();
  const byAddress = status.proof === "by address";
  const awaited = byAddress && "A range counts once the wallets' balances agree with it.";
  if (complete_through == null) return [state("No complete range yet", awaited || undefined), facts("figures", missing)];
  // The tip comes through the same stages, so it stands still when they do.
  const behind = healthy && tip_slot != null && plural(Math.max(tip_slot - status.stored_through, 0), chain.unit);
  return [
    facts("figures", [
      ["Lag", status.age_seconds == null ? "–" : duration(status.age_seconds), behind && el("span.note", ` ${behind}`)],
      ...missing,
      ["Complete from", chain.link(complete_from)],
      ["Finalized", chain.link(final_through)],
      ["Complete through", chain.link(complete_through)],
      byAddress && ["Stored through", chain.link(status.stored_through)],
      byAddress && ["Proof", "By address"],
      status.scope !== "all" && ["Scope", SCOPES[status.scope]],
    ]),
    track(status),
    reorgs(status, chain),
  ];
}
