// A slot's transactions, or the reason why it has none.

import * as api from "./api.js";
import { el } from "./dom.js";
import { count, moment } from "./format.js";
import { deferred, facts, heading, panel, state } from "./layout.js";
import { pagedPanel } from "./tables.js";
import { finality, route, slotLink } from "./values.js";

export const gapAt = (height, status) =>
  [...status.gaps, ...status.accepted_gaps].find(({ from, to }) => from <= height && height <= to);

export const notIndexed = (unit, { complete_from: from, complete_through: through }) =>
  state(`This ${unit} is not indexed`,
    through != null && `The complete range is ${count(from)} to ${count(through)}.`);

function whyEmpty(slot, status) {
  const gap = gapAt(slot, status);
  if (gap) return state("This slot is in a gap", gap.reason);
  const { complete_from: from, complete_through: through } = status;
  if (through != null && from <= slot && slot <= through) {
    return state("Nothing to index here", "It was skipped, or held only votes or unwatched transactions.");
  }
  return notIndexed("slot", status);
}

export const slotSummary = (slot) =>
  panel("Slot", null, deferred(async () => {
    const [all, failed] = await Promise.all(
      [null, false].map((success) => api.transactions({ slot, success, limit: 1 })));
    const [row] = all.data;
    if (!row) return whyEmpty(Number(slot), await api.status());
    return facts("figures", [
      ["Slot", slotLink(row.slot), " ", finality(row)],
      ["Block time (UTC)", moment(row.block_time)],
      ["Transactions", count(all.total)],
      ["Failed", count(failed.total)],
    ]);
  }));

/** The heading of a slot or a block, with links to its neighbours under `path`. */
export function heightHeading(kind, text, path, ...aside) {
  const number = /^\d{1,15}$/.test(text) ? Number(text) : null;
  const step = (by, label) =>
    number != null && number + by >= 0 && el("a", { href: route(...path, number + by) }, label);
  return heading(kind, number == null ? text : count(number),
    aside, step(-1, "← Previous"), step(1, "Next →"));
}

export function slotView(slot) {
  return [
    heightHeading("Slot", slot, ["slot"]),
    slotSummary(slot),
    pagedPanel("Transactions", ["Transaction", "Position", "Fee payer", "Result", "Fee"],
      (page) => api.transactions({ slot, ...page }), () => ["No transactions"]),
  ];
}
