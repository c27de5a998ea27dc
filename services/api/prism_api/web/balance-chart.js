// A balance over time, drawn from a statement's lines.

import { el, svg } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { panel, state } from "./layout.js";
import { live } from "./live.js";

const [WIDTH, HEIGHT] = [1000, 100];
const [PAGE, MOST_LINES] = [500, 10_000];
const LONG_READ_LASTS_MS = 30_000;

async function allLines(read) {
  const book = await read({ limit: PAGE });
  while (book.next_cursor && book.data.length < MOST_LINES) {
    const page = await read({ limit: PAGE, cursor: book.next_cursor });
    book.data.push(...page.data);
    book.next_cursor = page.next_cursor;
  }
  return book;
}

function draw(chain, book) {
  const lines = book.data.filter((line) => line.block_time && line.balance != null);
  if (!lines.length) return state("Nothing to draw", "No change with a time and a known balance is stored for these dates.");
  const steps = lines.map((line) => [Date.parse(line.block_time), BigInt(line.balance)]);
  const [from] = steps[0];
  steps.unshift([from, BigInt(lines[0].balance) - BigInt(lines[0].change)]);
  // The line goes on past the last change only as far as no other can be missing.
  const goesOn = !book.next_cursor && book.reconciled_until && book.reconciled_through <= book[chain.to];
  const to = Math.max(steps.at(-1)[0], goesOn ? Date.parse(book.reconciled_until) : 0);
  const amounts = steps.map(([, amount]) => amount);
  const [low, high] = [amounts.reduce((a, b) => (b < a ? b : a)), amounts.reduce((a, b) => (b > a ? b : a))];
  const x = (time) => Math.round(WIDTH * (0.02 + 0.96 * ((time - from) / (to - from || 1))));
  const y = (amount) => (HEIGHT * (1 - Number(amount - low) / Number(high - low || 1n))).toFixed(1);
  const line = `M0 ${y(amounts[0])}${steps.map(([time, amount]) => `H${x(time)}V${y(amount)}`).join("")}H${WIDTH}`;
  const label = `The balance over ${plural(lines.length, "change")}, which the statement lists`;
  return el("div.body.balance-chart",
    el("p.note", "Highest ", chain.amount(String(high), book)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      svg("path.area", { d: `${line}V${HEIGHT}H0Z` }), svg("path.line", { d: line })),
    el("p.note", "Lowest ", chain.amount(String(low), book)),
    el("div.scale", el("span", moment(from)), el("span", `${moment(to)} UTC`)),
    book.next_cursor && el("p.warn", `Only the first ${count(lines.length)} changes are drawn. Choose a later start for the rest.`),
    !book.complete && el("p.note", "The statement is not complete, so changes may be missing here too."));
}

/** `read({ limit, cursor })` gives a page of the statement. */
export function balanceChart(signal, chain, read) {
  let [book, readAt] = [null, 0];
  return panel("Balance over time", null, live(signal, async () => {
    if (!book || book.data.length <= PAGE || Date.now() > readAt + LONG_READ_LASTS_MS) {
      book = await allLines(read);
      readAt = Date.now();
    }
    return draw(chain, book);
  }));
}
