// How each kind of value from the chain is shown, and where it links to.

import { el } from "./dom.js";
import { count, short, units } from "./format.js";

const SYMBOLS = new Map([
  ["EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", "USDC"],
  ["Es9vMFrzaCERmJfrF4H2FYD4KCoNkY11McCe8BenwNYB", "USDT"],
]);

export const route = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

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

export const quantity = (number, ...unit) =>
  el("span.amount", el("b", number), " ", el("span.muted", unit));

export const sol = (lamports) => quantity(units(lamports, 9), "SOL");

export function asset(digits, { mint, decimals }) {
  if (mint === "SOL") return sol(digits);
  const known = mint && mint !== "unknown";
  const name = known ? addressLink(mint, (key) => SYMBOLS.get(key) ?? short(key)) : "unknown token";
  return quantity(units(digits, decimals ?? 0), decimals == null && "base units of ", name);
}
