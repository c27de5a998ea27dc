// One transaction, with what it carried.

import * as api from "./api.js";
import { el } from "./dom.js";
import { count, moment } from "./format.js";
import { deferred, facts, heading, panel, state } from "./layout.js";
import { listed } from "./tables.js";
import { addressLink, finality, outcome, route, slotLink, sol, whole } from "./values.js";

const details = (row) => [
  panel("Summary", el("div.row", outcome(row), finality(row)), facts("facts", [
    !row.success && ["Error", el("code", JSON.stringify(row.error))],
    row.program && ["Failed in", addressLink(row.program, whole)],
    ["Slot", slotLink(row.slot), el("span.muted", ` · position ${count(row.tx_index)}`)],
    ["Block time (UTC)", moment(row.block_time)],
    ["Fee payer", addressLink(row.fee_payer, whole)],
    ["Fee", sol(row.fee)],
  ])),
  listed("Transfers", ["From", "To", "Amount"], row.transfers,
    row.success ? "No transfers" : "A failed transaction moves nothing but its fee"),
  listed("Memos", ["Memo"], row.memos, "No memos"),
];

export const transactionView = (signature) => [
  heading("Transaction", el("span.mono", signature)),
  deferred(async () => {
    const row = await api.transaction(signature);
    return row ? details(row) : state("Transaction not found",
      "It may be a vote, outside the indexed range, or not confirmed yet. ",
      el("a", { href: route("memo", signature) }, "Look it up as a memo"));
  }),
];
