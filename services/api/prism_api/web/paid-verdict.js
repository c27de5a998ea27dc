// Decides whether it was paid. No I/O. Whatever is not proven either way is "not known".

import { count, moment, plural } from "./format.js";

const UNVERIFIED = "It is only what its token logs, until the balance of a watched wallet has shown it";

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
function untimely({ block_time: time }, { since, until }) {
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
  if (row.spam) return { why: "Its token is spam, whose balance does not show what it logs", doubt: true };
  if (row.verified === false) return { why: UNVERIFIED, doubt: true };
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
function* rangeDoubts({ chain, since, until }, { page, range, watched, status, startsInTime, settled }) {
  const { from, through, end } = range;
  if (page.complete_through == null) {
    yield status.complete_through == null ? "No range of blocks is complete yet."
      : "No complete block was read for this wallet. Watch it, and ask for its history.";
    return;
  }
  const [start, proven] = [`${chain.unit} ${count(from)}`, watched ? "This wallet's balance is checked" : "The index has this wallet"];
  if (through == null) {
    yield "The balance has not been checked against the node's. That takes two final blocks, and for an ERC-20 token "
      + "that none of your wallets holds, RECONCILE_TOKENS.";
  } else {
    if ((since || until) && !startsInTime) {
      yield `${proven} only from ${start}, which is not known to reach back to ${utc(since ?? until)}.`;
    } else if (!since && from > status.complete_from) {
      yield `${proven} only from ${start}. Say when the invoice was issued.`;
    }
    if (!end) yield `The time of ${chain.unit} ${count(through)} is not known.`;
    else if (since && before(end, since)) yield `${proven} only up to ${utc(end)}, before the invoice was issued.`;
  }
  if (settled) return;
  if (!status.healthy) yield `The index is not up to date: ${status.problems[0]}.`;
  else if (page.complete_through < status.complete_through) {
    yield `Blocks after ${chain.unit} ${count(page.complete_through)} were not read for this wallet.`;
  }
}

/** Whether money that is no payment may be the invoice's. Only a Solana transaction can say that it is not. */
const mayPay = ({ chain, memo, reference }, credit) => !credit.spam && (chain.id > 0 || !credit.transaction
  || credit.memos.some((each) => each.memo === memo) || (reference && credit.references?.includes(reference) !== false));

/** Why money may have come in a way that is not listed. */
function* kindDoubts(question, { page, memos, watched, credits }) {
  const { chain, asset, sender } = question;
  if (page.next_cursor) yield `Only the newest ${count(page.data.length)} payments were read. Narrow the time.`;
  const suspects = credits.filter((credit) => mayPay(question, credit));
  if (suspects.some(({ kind }) => kind === "unexplained")) {
    yield "The balance rose, and no transaction shows why. That may be this payment, and is listed below.";
  }
  if (suspects.some(({ kind }) => kind !== "unexplained")) {
    yield "A transaction raised the balance without a transfer. That may be this payment, and is listed below.";
  }
  if (watched || page.complete_through == null) return; // whatever else came would be among the credits
  if (chain.id) {
    if (!page.covers.includes("transaction")) return; // a token that is not the coin
    if (!asset && !page.covers.includes("token")) yield "A token's log may name this wallet, and cannot be read.";
    if (!page.covers.includes("internal")) {
      yield "Coin that a contract sends, such as a Safe or an exchange, was not looked for. That takes a node that serves traces; see EVM_TRACES.";
    }
    if (!sender && !page.covers.includes("withdrawal")) yield "Validators' withdrawals were not looked for.";
    return;
  }
  const listed = new Set(page.data.map((row) => row.signature));
  if (memos?.next_cursor || memos?.data.some(({ success, signature, slot }) => success && !listed.has(signature) && slot <= page.complete_through)) {
    yield "A transaction with this memo made no transfer to this wallet, and may have paid it another way. "
      + "Only a watched wallet's balances would show that.";
  }
}

/** Only the node's own balances prove that nothing came. Without them, it is only not seen. */
function unpaid(question, evidence, rows, doubts) {
  const { range, watched, credits, began, settled } = evidence;
  const { chain, since, until } = question;
  const all = [
    ...doubts,
    ...new Set(rows.filter((row) => row.doubt).map((row) => `A payment may be this one. ${row.why}.`)),
    ...rangeDoubts(question, evidence),
    ...kindDoubts(question, evidence),
  ];
  const awaited = range.through == null || (since && before(range.end, since)) || rows.some(({ why }) => why === UNVERIFIED);
  if (all.length) return { tone: "warn", title: watched && awaited ? "Not known yet" : "Not known", reasons: all };
  const end = until && before(until, range.end) ? until : range.end;
  const [start, partly] = [since ?? began, rows.some((row) => row.counts)];
  const read = `Every block from ${start ? utc(start) : `${chain.unit} ${count(range.from)}`} was read`;
  const earlier = since ? "An earlier payment does not count." : "What is known of this wallet starts there, so an earlier payment would not show.";
  if (!watched) {
    return { tone: "warn", title: `${partly ? "Too little" : "No payment"} seen up to ${utc(end)}`, reasons: [
      `${read}. ${earlier}`,
      "The wallet's balance was not checked, so money that came another way, or that a provider left out, would not show. "
        + "Prism checks only watched wallets.",
      !settled && "The newest blocks are not final. This page keeps checking.",
    ] };
  }
  return { tone: "bad", title: `Not paid${partly ? " in full" : ""} up to ${utc(end)}`, reasons: [
    `${read}, and the node's own balances agree. ${earlier}`,
    credits.length > 0 && `Not counted: ${plural(credits.length, "sum")} that came without a transfer, and not for this invoice. See below.`,
    !settled && "Later blocks are not checked yet. This page keeps checking.",
  ] };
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
