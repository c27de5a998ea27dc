// Decides whether it was paid. No I/O. Whatever is not proven either way is "not known".

import { count, moment, plural } from "./format.js";

const utc = (time) => `${moment(time)} UTC`;
const before = (a, b) => Date.parse(a) < Date.parse(b);
const sum = (rows) => rows.reduce((total, row) => total + BigInt(row.received), 0n);

export const assetIn = (row) => (row.chain_id ? row.token ?? "native" : row.mint);

/** The sign of `units` less the amount, which is a decimal in whole tokens. */
function compare(units, decimals, amount) {
  const [whole, fraction = ""] = amount.split(".");
  return Math.sign(Number(units * 10n ** BigInt(fraction.length) - BigInt(whole + fraction) * 10n ** BigInt(decimals)));
}

/** For Solana's rows. The API has already left such EVM rows out. */
export function untimely({ block_time: time }, { since, until }) {
  if (time && since && before(time, since)) return "Before the invoice was issued";
  return time && until && !before(time, until) && "After the deadline";
}

/** `counts`, or else why not. With `doubt`, it may be the payment all the same. */
function weigh(row, question) {
  const { to, sender, asset, amount, since, until } = question;
  if (untimely(row, question)) return { why: untimely(row, question) };
  if (row.sender === to || (row.sender && row.sender === row.destination_owner)) return { why: "From this wallet itself" };
  if (sender && row.sender && row.sender !== sender) return { why: "From another sender" };
  if (sender && !row.sender) return { why: "Its sender is not known", doubt: !row.chain_id };
  if (row.received === "0") return { why: "Nothing was received" };
  if (row.mint === "unknown" && asset?.address !== "SOL") return { why: "Its token is not known", doubt: true };
  if (asset && assetIn(row) !== asset.address) return { why: "Another asset" };
  if ((since || until) && row.block_time === null) return { why: "Its time is not known", doubt: true };
  if (row.received == null) return { why: "What was received is not known", doubt: true };
  if (row.chain_id && row.success !== true) return { why: "Its receipt does not say that it succeeded", doubt: true };
  if (amount && (row.decimals ?? asset.decimals) == null) return { why: "Its decimals are not known", doubt: true };
  // An amount is what wallets show, and no block states a Token-2022 mint's rate. Well-known tokens have none.
  if (amount && !row.chain_id && !asset.symbol && row.token_2022 !== false) {
    return { why: "Its token may be shown scaled or with interest, at a rate that is not known", doubt: true };
  }
  return { counts: true };
}

/** While a reorg is on its way, one payment can be listed in two blocks. The lesser claim stands. */
function once(rows) {
  const byId = new Map();
  for (const row of rows) {
    const other = byId.get(row.id);
    if (!other || (!other.finalized && (row.finalized || BigInt(row.received) < BigInt(other.received)))) byId.set(row.id, row);
  }
  return [...byId.values()];
}

/** Why blocks may hold a payment that the page lacks. */
function* rangeDoubts({ chain, since, until }, { page, status, startsInTime, settled }) {
  const { complete_from: from, complete_through: through, complete_until: end } = page;
  if (through == null) {
    yield status.complete_through == null ? "No range of blocks is complete yet."
      : "No complete block was read for this wallet. Watch it, and ask for its history.";
    return;
  }
  const start = `${chain.unit} ${count(from)}`;
  if ((since || until) && !startsInTime) {
    yield `The index has this wallet only from ${start}, and is not known to reach back to ${utc(since ?? until)}.`;
  } else if (!since && from > status.complete_from) {
    yield `The index has this wallet only from ${start}. Say when the invoice was issued.`;
  }
  if (!end) yield "The time of the last complete block is not known.";
  else if (since && before(end, since)) yield `The index ends at ${utc(end)}, before the invoice was issued.`;
  if (settled) return;
  if (!status.healthy) yield `The index is not up to date: ${status.problems[0]}.`;
  else if (through < status.complete_through) yield `Blocks after ${chain.unit} ${count(through)} were not read for this wallet.`;
}

/** Why money may have come in a way that is not listed. */
function* kindDoubts(question, { page, memos }) {
  const { chain, asset, sender, memo } = question;
  if (page.next_cursor) yield `Only the newest ${count(page.data.length)} payments were read. Narrow the time.`;
  if (page.complete_through == null) return;
  if (chain.id) {
    if (!page.covers.includes("transaction")) return; // a token that is not the coin
    if (!asset && !page.covers.includes("token")) yield "A token's log may name this wallet, and cannot be read.";
    if (!page.covers.includes("internal")) {
      yield "Coin that a contract sends, such as a Safe or an exchange, was not looked for. That takes a node that serves traces; see EVM_TRACES.";
    }
    if (!sender && !page.covers.includes("withdrawal")) yield "Validators' withdrawals were not looked for.";
    return;
  }
  const hasMemo = (credit) => !untimely(credit, question) && credit.memos.some((each) => each.memo === memo);
  if (page.other_credits?.some((credit) => hasMemo(credit) && (!asset || credit.mint === asset.address))) {
    yield "A transaction with this memo raised the balance without a transfer. It is listed below.";
  }
  const { other_credits_from: from, other_credits_through: through } = page;
  const listed = new Set(page.data.map((row) => row.signature));
  const unexplained = ({ success, signature, slot }) =>
    success && !listed.has(signature) && slot <= page.complete_through && !(from != null && from <= slot && slot <= through);
  if (memos?.data.some(unexplained) || (memos?.next_cursor && !(from != null && from <= page.complete_from))) {
    yield "A transaction with this memo made no transfer to this wallet, and may have paid it another way. "
      + "Only a watched wallet's balances would show that.";
  }
}

function unpaid(question, evidence, rows, doubts) {
  const { page, began, settled } = evidence;
  const { chain, since, until } = question;
  const all = [
    ...doubts,
    ...new Set(rows.filter((row) => row.doubt).map((row) => `A payment may be this one. ${row.why}.`)),
    ...rangeDoubts(question, evidence),
    ...kindDoubts(question, evidence),
  ];
  if (all.length) return { tone: "warn", title: "Not known", reasons: all };
  const end = until && before(until, page.complete_until) ? until : page.complete_until;
  const start = since ?? began;
  return {
    tone: "bad",
    title: `Not paid${rows.some((row) => row.counts) ? " in full" : ""} up to ${utc(end)}`,
    reasons: [
      `Every block from ${start ? utc(start) : `${chain.unit} ${count(page.complete_from)}`} was read. `
        + (since ? "An earlier payment does not count." : "What is known of this wallet starts there, so an earlier payment would not show."),
      !settled && "The newest blocks are not final. This page keeps checking.",
    ],
  };
}

/** Gives a `tone`, a `title`, `reasons`, every payment as weighed in `rows`, and those `counted`. */
export function verdictOf(question, evidence) {
  const { chain, asset, amount, sender, since } = question;
  let rows = once(evidence.page.data).map((row) => ({ ...row, ...weigh(row, question) }));
  const against = (some) => (some.length ? compare(sum(some), some[0].decimals ?? asset.decimals, amount) : -1);
  const doubts = [];
  // With no memo and no sender, only the exact amount tells one customer's payment from another's.
  const anonymous = chain.id > 0 && !sender;
  if (amount && anonymous) {
    if (against(rows.filter((row) => row.counts)) >= 0) {
      doubts.push("No payment has exactly this amount, but others would cover it. Name the sender.");
    }
    rows = rows.map((row) => (row.counts && against([row]) ? { ...row, counts: false, why: "Another amount" } : row));
  }
  const counted = rows.filter((row) => row.counts);
  const final = counted.filter((row) => row.finalized);
  const result = (verdict) => ({ ...verdict, reasons: verdict.reasons.filter(Boolean), rows, counted });
  if (!counted.length || (amount && against(counted) < 0)) return result(unpaid(question, evidence, rows, doubts));

  const isFinal = amount ? against(final) >= 0 : final.length === counted.length;
  const reasons = [
    !amount && "Anyone can send dust or a worthless token. Give the asset and the amount to check that it is enough.",
    !isFinal && "The chain can still take it back. Wait until it is final.",
    !isFinal && !evidence.status.healthy && `The index is not up to date: ${evidence.status.problems[0]}.`,
    amount && anonymous && `It is matched by its amount alone, in ${plural(counted.length, "payment")}. Check the sender.`,
    amount && !anonymous && against(counted) > 0 && "That is more than was asked for.",
    chain.id > 0 && !since && "Earlier payments count too. Say when the invoice was issued to leave them out.",
    counted.some((row) => row.memos?.length > 1) && "Its transaction has other memos too, so it may be claimed for another invoice.",
  ];
  if (!amount) return result({ tone: "plain", title: `Something was paid, ${isFinal ? "and is final" : "but is not final"}`, reasons });
  return result(isFinal ? { tone: "good", title: "Paid and final", reasons } : { tone: "warn", title: "Paid, but not final", reasons });
}
