// A wallet's statement of one asset between two dates, with its chart and its CSV file.

import { balanceChart } from "./balance-chart.js";
import { el, refill } from "./dom.js";
import { moment, short } from "./format.js";
import { choice, dateBox, days, filtered, notice, optionsOf, report, tick } from "./forms.js";
import { bodyOf, get, part, pathOf, request } from "./http.js";
import { knownToken } from "./known.js";
import { facts, field } from "./layout.js";
import { pagedPanel } from "./paged.js";
import { rangeText, reconciledText, remark, spanText } from "./running-parts.js";
import { badge, finality, memoLink, spamMark } from "./values.js";

export const balanceText = (chain, digits, of) =>
  (digits == null ? badge("warn", "Not known") : [of.lower_bound && el("span.muted", "at least "), chain.amount(digits, of)]);

function whyIncomplete(chain, page, { since, until }) {
  const [from, to] = [page[chain.from], page[chain.to]];
  if (from == null) return "No stored block lies between these dates.";
  if (page.reconciled_through == null) return "Money may have moved unseen.";
  const why = [
    (from < page.reconciled_from || (since && from === 0)) && "It starts before the reconciled range.",
    (to > page.reconciled_through || Date.parse(until) > Date.parse(page.reconciled_until ?? page.complete_until)) &&
      "It ends after the reconciled range.",
  ].filter(Boolean);
  return why.join(" ") || "Its start or its opening balance is not proven.";
}

const summary = (chain, page, asked) => [
  facts("figures.ends", [["Opening", balanceText(chain, page.opening, page)], ["Closing", balanceText(chain, page.closing, page)]]),
  remark(page.complete ? badge("good", "Complete") : badge("warn", "Not complete"), " ",
    page.complete
      ? `It adds up to the node's balances ${spanText(chain.id, page[chain.from], page[chain.to])}.`
      : `${whyIncomplete(chain, page, asked)} Do not close the books on it.`),
  remark(reconciledText(chain.id, page), page.history.length > 0 && [" ", rangeText(chain.id, page)]),
  page.spam && remark(spamMark(page), " This token logs transfers that its balance does not show."),
];

const columnsOf = (chain) => ({
  "Time (UTC)": (line) => [moment(line.block_time), el("div.note", `${chain.unit} `, chain.link(chain.heightOf(line)))],
  "Transaction"(line) {
    if (line.kind === "unexplained") return badge("warn", "Unexplained");
    const name = chain.transactionOf(line);
    return [name ? chain.transactionLink(name) : "Withdrawal", line.success === false && [" ", badge("bad", "Failed")]];
  },
  "Finality": finality,
  "Details": { look: "flowing", cell: (line) => (line.kind === "unexplained"
    ? "The node's balance moved, and no transaction shows why."
    : [line.counterparties.map((other) => [chain.addressLink(other), " "]), line.memos.map(memoLink)]) },
  "Change": { look: "end.unbroken", cell: (line) => [
    line.change.startsWith("-") ? "−" : "+", chain.amount(line.change.replace("-", ""), line.of),
    line.fee !== "0" && el("div.note", "with a fee of ", chain.amount(line.fee, line.of)),
  ] },
  "Balance": { look: "end.unbroken", cell: (line) => balanceText(chain, line.balance, line.of) },
});

/** Fetched, since a link cannot send the key's header. */
async function download(path, asked, name) {
  const response = await request(pathOf(path, { ...asked, format: "csv" }), {});
  if (!response?.ok) await bodyOf(response);
  const file = await response.blob().catch(() => null);
  const closing = (await file?.slice(-1000).text())?.match(/\nclosing,.*,(true|false)\r\n$/);
  if (!closing) throw new Error("The file was cut short, so it was not saved. Try again.");
  const href = URL.createObjectURL(file);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return closing[1] === "true"
    ? notice("good", `Saved ${name}. It is complete.`)
    : notice("warn", `Saved ${name}. It is not complete, as its last row says.`);
}

function results(signal, chain, address, { mint = chain.coin, from, through, finalized }) {
  const path = `${chain.prefix}addresses/${part(address)}/statement`;
  const asked = { [chain.assetField]: mint, finalized, ...days(from, through) };
  const name = `${[chain.id, address, mint, from, through].filter(Boolean).join("_")}.csv`;
  const saved = report();
  async function read(paging) {
    const page = await get(path, { ...asked, ...paging });
    const of = { mint: page.mint, token: page.token, decimals: page.decimals };
    return { ...page, data: page.data.map((line) => ({ ...line, of })) };
  }
  return [
    balanceChart(signal, chain, read),
    pagedPanel(signal, {
      title: "Statement", name: "lines", columns: columnsOf(chain), read,
      key: (line) => `${line.kind} ${chain.heightOf(line)} ${line.tx_index} ${chain.transactionOf(line)} ${line.account}`,
      above: (page) => [
        summary(chain, page, asked),
        el("div.remark", el("button", { onclick: () => saved.run(() => download(path, asked, name)) }, "Download CSV")),
        saved,
      ],
      empty: (page) => [page.complete ? "Nothing changed" : "No change is stored"],
    }),
  ];
}

export const assetName = (chain, key) => (key === chain.coin ? chain.coinName : knownToken(chain.id, key)?.symbol ?? short(key));

/** `offer(balances)` puts the wallet's assets among the choices. */
export function statement(signal, chain, address, parameters) {
  const mints = choice("mint", [[chain.coin, chain.coinName]]);
  const fields = [
    field("Asset", mints),
    field("From (UTC)", dateBox("from")),
    field("Through (UTC)", dateBox("through")),
    tick("Final only", "finalized", "true"),
  ];
  function offer(balances) {
    const chosen = mints.value;
    const all = new Set([...balances.map((held) => held[chain.assetField]), chosen]);
    refill(mints, optionsOf([...all].map((mint) => [mint, assetName(chain, mint)])));
    if (mints.value !== chosen) mints.value = chosen;
  }
  const nodes = filtered(signal, { parameters, fields, action: "Show", length: "lines" },
    (values, shown) => results(shown, chain, address, values));
  return { nodes, offer };
}
