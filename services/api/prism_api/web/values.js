// How each kind of value from the chain is shown, and where it links to.

import { el } from "./dom.js";
import { count, short, units } from "./format.js";
import { knownToken } from "./known.js";
import { route } from "./url.js";

export const keyLink = (...view) => (key, shorten = short) =>
  key ? el("a.mono", { href: route(...view, key), title: key }, shorten(key)) : el("span.muted", "unknown");

export const whole = (text) => text;
export const addressLink = keyLink("address");
export const transactionLink = keyLink("tx");

export const slotLink = (slot) =>
  slot == null ? "–" : el("a", { href: route("slot", slot) }, count(slot));

export function memoLink({ memo, memo_hex }) {
  const href = memo_hex ? route("memo-hex", memo_hex) : route("memo", memo);
  return el("a.memo", { href }, memo.trim() ? memo : el("span.muted", "(blank)"));
}

export const badge = (tone, text) => el(`span.badge.${tone}`, text);
export const outcome = (row) => (row.success ? badge("good", "Success") : badge("bad", "Failed"));
export const finality = (row) => badge("plain", row.finalized ? "Finalized" : "Confirmed");
export const spamMark = (row) => row.spam && [" ", badge("bad", "Spam")];

export const quantity = (number, ...unit) =>
  el("span.amount", el("b", number), " ", el("span.muted", unit));

/** Whole tokens where the decimals are known. The exact integer is in the title. */
export function tokens(digits, decimals, name) {
  const node = quantity(units(digits, decimals ?? 0), decimals == null && "base units of ", name);
  node.title = `${digits} base units`;
  return node;
}

export const sol = (lamports) => tokens(lamports, 9, "SOL");

export function asset(digits, { mint, decimals }) {
  if (mint === "SOL") return sol(digits);
  if (!mint || mint === "unknown") return tokens(digits, decimals, "unknown token");
  const known = knownToken(0, mint);
  return tokens(digits, decimals ?? known?.decimals, keyLink("token")(mint, (key) => known?.symbol ?? short(key)));
}
