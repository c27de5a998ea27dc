// The rows of one decoder's table, with the range in which none is missing.

import { evmChain, SOLANA } from "./chains.js";
import { el } from "./dom.js";
import { blockLink } from "./evm-values.js";
import { count, moment, plural } from "./format.js";
import { choice, dateBox, days, filtered, numberBox, numberIn, textBox } from "./forms.js";
import { get, part } from "./http.js";
import { field, state } from "./layout.js";
import { pagedPanel } from "./paged.js";
import { chainText, foreign, headed, prepared, rangeText, remark } from "./running-parts.js";
import { route } from "./url.js";
import { badge, finality, keyLink, slotLink, transactionLink } from "./values.js";

const LONG = 80;
const FILTER = "column."; // so that no column is taken for a parameter
const LAST = ["tx_index", "ordinal", "log_index", "chain_id"]; // they would push the fields off the screen
const FINALITY = [["", "Any"], ["true", "Final"], ["false", "Not final yet"]];

const SHARED = {
  block_time: (row) => moment(row.block_time),
  fit: ({ fit }) => (fit === "exact" ? fit : badge("warn", fit)),
};
const OWN_CELLS = {
  solana: { signature: (row) => transactionLink(row.signature), slot: (row) => slotLink(row.slot), ...SHARED },
  evm: {
    tx_hash: (row) => keyLink("evm", row.chain_id, "tx")(row.tx_hash),
    block_number: (row) => blockLink(row.chain_id, row.block_number),
    ...SHARED,
  },
};

function shown(value) {
  if (value == null) return el("span.muted", "null");
  const text = typeof value === "string" ? value : JSON.stringify(value);
  if (text.length <= LONG) return foreign(text);
  return el("details", el("summary", foreign(`${text.slice(0, LONG / 2).toWellFormed()}…`)), foreign(text));
}

const above = (page) => [
  remark(page.chain_id !== 0 && `${chainText(page.chain_id)}. `, rangeText(page.chain_id, page)),
  page.proof === "by address" && remark(badge("plain", "By address"), " Part of that range rests on the node's own index."),
  page.problems.map((problem) => remark(badge("bad", "Problem"), " ", foreign(problem))),
  page.unknown > 0 && remark(badge("warn", "Unknown"),
    ` The decoder's file matches nothing for ${count(page.unknown)} of the calls, events or logs in that range.`),
  page.unread > 0 && remark(badge("warn", "Unread"),
    ` The node cut short the logs of ${plural(page.unread, "transaction")} in that range, so logged events may be missing.`),
];

function rows(signal, decoder, planned, { chain, first, last, from, through, ...filters }) {
  const on = decoder.chain === "evm" ? evmChain(chain ?? decoder.chain_id) : SOLANA;
  const asked = {
    ...filters, ...days(from, through), chain_id: chain, [on.from]: numberIn(first), [on.to]: numberIn(last),
  };
  const columns = { Finality: finality, ...OWN_CELLS[decoder.chain] };
  function include(names) {
    for (const name of names.filter((each) => each !== "finalized" && !Object.hasOwn(columns, each))) {
      columns[name] = { look: "decoded", cell: (row) => shown(row[name]) };
    }
  }
  const names = planned.columns.map(({ name }) => name);
  include(names.toSorted((a, b) => LAST.includes(a) - LAST.includes(b)));
  return el("div.sideways", pagedPanel(signal, {
    title: "Rows", name: "rows", columns, above, chain: on,
    key: (row) => (decoder.chain === "evm" ? `${row.tx_hash} ${row.log_index}` : `${row.signature} ${row.ordinal}`),
    async read(paging) {
      const page = await get(`decoded/${part(decoder.name)}/${part(planned.name)}`, { ...asked, ...paging });
      include(Object.keys(page.data[0] ?? {})); // a new edition can add some
      return page;
    },
    empty: (page) => [page.complete_through == null ? "No rows yet" : "No rows found in that range"],
  }));
}

async function browser(signal, name, tableName, parameters) {
  const [decoder, status] = await Promise.all([get(`decoders/${part(name)}`), get("status")]);
  const planned = decoder.tables.find((each) => each.name === tableName);
  if (!planned) return state("There is no such table");
  const chains = decoder.chain_id == null ? Object.keys(status.evm) : [];
  const unit = decoder.chain === "evm" ? "block" : "slot";
  const indexed = planned.columns.filter((column) => column.indexed).map((column) => column.name);
  // A filter in the URL on any other column is shown too, and the API says why it cannot be used.
  const inUrl = Object.keys(parameters).filter((each) => each.startsWith(FILTER)).map((each) => each.slice(FILTER.length));
  const fields = [
    chains.length > 0 && field("Chain", choice("chain", chains.map((chain) => [chain, chainText(chain)]))),
    [...new Set([...indexed, ...inUrl])].map((column) => field(column, textBox(FILTER + column))),
    field("Finality", choice("finalized", FINALITY)),
    field(`From ${unit}`, numberBox("first")),
    field(`Through ${unit}`, numberBox("last")),
    field("From (UTC)", dateBox("from")),
    field("Through (UTC)", dateBox("through")),
  ];
  const chain = String(planned.ranges[0]?.chain_id ?? chains[0] ?? "");
  return [
    !planned.filled && el("p.muted", "This table is no longer filled."),
    !indexed.length && el("p.muted", "To filter by a column, give its decoder an index on it."),
    filtered(signal, { parameters: { chain, ...parameters }, fields, action: "Filter", length: "rows" },
      (values, open) => rows(open, decoder, planned, values)),
  ];
}

export const decodedView = ({ parts: [name, table], parameters, signal }) => ({
  title: `${name}.${table}`,
  content: [
    headed(signal, "Table", `${name}.${table}`, el("a", { href: route("tables", name) }, "Its decoder"),
      el("a", { href: route("webhooks", { table: `${name}.${table}` }) }, "Send its rows to a webhook")),
    prepared(() => browser(signal, name, table, parameters)),
  ],
});
