// "Was it paid?": the form, what is read to answer it, and the answer.

import * as api from "./api.js";
import { chainsOf } from "./chains.js";
import { columns, listed } from "./columns.js";
import { el, refill } from "./dom.js";
import { evmAsset } from "./evm-values.js";
import { moment, plural, short } from "./format.js";
import { get } from "./http.js";
import { knownTokens } from "./known.js";
import { field, heading, panel } from "./layout.js";
import { live } from "./live.js";
import { chainFor, coinOf, questionOf, Unclear } from "./paid-question.js";
import { assetIn, verdictOf } from "./paid-verdict.js";
import { payRequest } from "./search-text.js";
import { go, route } from "./url.js";
import { asset, badge, finality, keyLink, spamMark, tokens } from "./values.js";

const MOST = 500;
const LONGEST_SKIP = 100;
let choosing = false; // another chain shows the view again, and its menu must keep the focus

/** The part of the reconciled range that the page's own filters leave complete. */
function reconciledIn(page, { reconciled_from: first, reconciled_through: last, reconciled_until: end }) {
  const [from, through] = [Math.max(first, page.complete_from), Math.min(last, page.complete_through)];
  if (last == null || page.complete_through == null || from > through) return {};
  return { from, through, end: through === last ? end : null };
}

/** A watched wallet's payments outlast the blocks and the memos around them. */
function orEmpty(error) {
  if (error.status === 410) return { data: [] };
  throw error;
}

async function evidenceFor({ chain, to, memo, reference, asset: wanted, since, until }) {
  // In this order, so that the page's range ends no earlier than what the others saw.
  const status = chain.statusIn(await get("status"));
  const period = { since, until, limit: MOST };
  const memos = memo ? await api.memos({ memo, ...period }).catch(orEmpty) : null;
  // The reconciled range is of one asset, and the credits are of one period.
  const ofAsset = !chain.id && await api.payments({ to, mint: wanted?.address, since, until, limit: 1 });
  // Of any mint and time: an unidentified or undated one may be it, and a late one is worth showing.
  let page = await (chain.id ? api.evm(chain.id, "payments", { to, token: wanted?.address, ...period })
    : api.payments({ to, memo, reference, limit: MOST }));
  if (!chain.id && page.next_cursor && (since || until)) page = await api.payments({ to, memo, reference, ...period });
  const books = ofAsset || page;
  const [watched, credits] = [books.credits != null, books.credits ?? []];
  const range = watched ? reconciledIn(page, books)
    : { from: page.complete_from, through: page.complete_through, end: page.complete_until };
  const { from, through } = range;
  const times = async (filters) => (through == null ? []
    : (await chain.blocks({ [chain.from]: from, [chain.to]: through, limit: 1, ...filters }).catch(orEmpty))
      .data.map(chain.timeOf).filter(Boolean));
  // By the status, so that the deadline was final before the payments were read.
  const final = Math.min(through, status.final_through ?? -1);
  const [earlier, later, first] = await Promise.all([
    since || until ? times({ until: since ?? until }) : [],
    until && final >= from ? times({ since: until, [chain.to]: final }) : [],
    since ? [] : times({ [chain.to]: from + LONGEST_SKIP, limit: LONGEST_SKIP + 1 }),
  ]);
  range.end ??= (await times({})).at(0);
  return { status, memos, page, range, watched, credits, startsInTime: earlier.length > 0, settled: later.length > 0, began: first.at(-1) };
}

function amountOf({ chain, asset: wanted }, digits, row) {
  if (!chain.id) return asset(digits, row);
  if (row.token !== wanted?.address || wanted.symbol) return evmAsset(digits, chain.id, row.token);
  return tokens(digits, wanted.decimals, keyLink("evm", chain.id, "token")(row.token, short));
}

function received(question, counted) {
  const totals = [...Map.groupBy(counted, assetIn).values()].map((rows) =>
    amountOf(question, String(rows.reduce((sum, row) => sum + BigInt(row.received), 0n)), rows[0]));
  return totals.length > 0 &&
    el("p", "Received ", totals.map((total, i) => [i > 0 && " and ", total]), ` in ${plural(counted.length, "payment")}.`);
}

function remarks({ memo }, { memos }, rows) {
  const succeeded = new Set(memos?.data.filter((row) => row.success).map((row) => row.signature));
  const failed = memos?.data.filter((row) => !succeeded.has(row.signature)).length;
  const others = rows.filter((row) => !row.counts && !row.doubt);
  const reasons = [...new Set(others.map(({ why }) => why.toLowerCase()))].join("; ");
  return [
    others.length > 0 && `Not counted: ${plural(others.length, "payment")} (${reasons}).`,
    failed > 0 && `${plural(failed, "transaction")} with this memo failed, and paid nothing.`,
    memo && !rows.length && "The memo must match exactly: case and spaces count.",
  ].filter(Boolean);
}

function answer(question, signal) {
  const { chain } = question;
  const seen = new Set();
  const shape = {
    ...columns(chain, "Transaction", "Time (UTC)", "Finality", chain.id ? "Sender" : "From"),
    Received: { look: "end", cell: (row) => (row.received == null ? "Not known"
      : [amountOf(question, row.received, row), el("div.note", `${row.received} base units`)]) },
    Counts: { look: "text", cell: (row) => (row.counts ? "Yes" : `${row.doubt ? "Perhaps" : "No"}. ${row.why}`) },
  };
  const creditShape = {
    "Transaction": (row) => (row.transaction ? chain.transactionLink(row.transaction) : badge("warn", "Unexplained")),
    "Time (UTC)": (row) => moment(row.block_time),
    "Finality": finality,
    ...(!chain.id && { Memos: { look: "text", cell: (row) => row.memos.map(({ memo }) => el("span.memo", memo)) } }),
    "Amount": { look: "end", cell(row) {
      const token = row.asset === "native" ? null : row.asset;
      return [amountOf(question, row.change, { token, mint: token ?? "SOL", decimals: row.decimals }), spamMark(row)];
    } },
  };
  const details = el("div.stack"); // apart, so that a long list does not bury the form
  const verdict = live(signal, async () => {
    const evidence = await evidenceFor(question);
    const { tone, title, reasons, rows, counted } = verdictOf(question, evidence);
    const gone = !evidence.page.next_cursor && [...seen].some((id) => !rows.some((row) => row.id === id));
    for (const row of counted) if (!row.finalized) seen.add(row.id);
    const { credits } = evidence;
    refill(details,
      rows.length > 0 && listed("Payments", shape, rows),
      credits.length > 0 && tone !== "good" && listed("Money that came without a transfer", creditShape, credits));
    return el(`section.verdict.${tone}`, { "aria-label": "Answer" },
      el("h2", { "aria-live": "polite" }, title),
      received(question, counted),
      gone && el("p", el("strong", "A payment that was shown here was withdrawn by a reorg.")),
      [...reasons, ...remarks(question, evidence, rows)].map((text) => el("p", text)));
  });
  return [verdict, details];
}

function form(given, signal) {
  const chain = chainFor(given.chain);
  const shown = new Map();
  function input(name, label, hint, attributes) {
    const box = el("input", { name, value: given[name], autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...attributes });
    shown.set(box, box.value);
    return field(label, box, hint);
  }
  // A memo from a link may have spaces or line breaks that count.
  const values = () => Object.fromEntries([...shown].map(([box, first]) =>
    [box.name, box.value === first && box.name === "memo" ? given.memo : box.value.trim()]));
  const options = (chains) => [...new Map([chain, ...chains].map((each) => [each.id, each])).values()].map(({ id, name }) =>
    el("option", { value: id, "data-key": id }, name));
  const choice = el("select", {
    onchange() {
      choosing = true;
      go(route("paid", { chain: Number(choice.value) || null }));
    },
  }, options([]));
  if (choosing) queueMicrotask(() => choice.focus());
  choosing = false;
  api.status().then((all) => {
    const chains = chainsOf(all);
    if (!signal.aborted && !Object.keys(given).length && chains[0].id) location.replace(route("paid", { chain: chains[0].id }));
    refill(choice, options(chains));
  }, () => {}); // the header tells of it

  function onsubmit(event) {
    event.preventDefault();
    const asked = values();
    go(route("paid", { chain: chain.id || null, ...asked, ...(/^solana:/i.test(asked.to) && payRequest(asked.to)) }));
  }
  const time = { type: "datetime-local", step: 1 };
  return el("form.fields.body", { onsubmit },
    field("Chain", choice),
    input("to", "Wallet", chain.id ? "The one that is to be paid" : "The one to be paid, or a Solana Pay link", { required: "" }),
    chain.id ? input("sender", "Sender", "Without one, the amount must match exactly")
      : [input("memo", "Memo", "Exactly as it was asked for"), input("reference", "Reference", "Solana Pay's, in place of a memo")],
    input("asset", "Asset", "A listed symbol, or an address", { list: "assets" }),
    el("datalist", { id: "assets" }, [coinOf(chain), ...knownTokens(chain.id)].map(({ symbol }) => el("option", { value: symbol }))),
    input("amount", "Amount", "In whole tokens, such as 12.5", { inputmode: "decimal" }),
    chain.id > 0 && input("decimals", "Decimals", "Only for a token that is not in the list", { inputmode: "numeric" }),
    input("since", "Issued (UTC)", `It is now ${moment(Date.now()).slice(0, -3)} UTC`, time),
    input("until", "Deadline (UTC)", "Later payments do not count", time),
    el("div.row", el("button.primary", "Check")));
}

export function paidView({ parameters, signal }) {
  let reply, details;
  try {
    if (parameters.to) [reply, details] = answer(questionOf(parameters), signal);
  } catch (error) {
    if (!(error instanceof Unclear)) throw error;
    reply = el("p.verdict.plain", { role: "alert" }, error.message);
  }
  return {
    title: "Was it paid?",
    content: [heading("Payments", "Was it paid?"), reply, panel("Invoice", null, form(parameters, signal)), details],
  };
}
