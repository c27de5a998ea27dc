// What the views of invoices, wallets, webhooks and tables have in common.

import { forgetButton } from "./admin.js";
import { chainName } from "./chain-names.js";
import { el, fill } from "./dom.js";
import { count, moment } from "./format.js";
import { textBox } from "./forms.js";
import { failure, field, heading, loading } from "./layout.js";
import { badge } from "./values.js";

const HISTORY_TONES = { done: "good", retrying: "warn", expired: "warn", failed: "bad" };

export const headed = (signal, kind, title, ...aside) =>
  el("div.headed", heading(kind, title, ...aside), forgetButton(signal));

/** Text that someone else wrote. */
export const foreign = (text) => el("span.foreign", text);

/** Hides a node from a merchant's key. */
export function operators(node) {
  node.classList.add("operators");
  return node;
}

export const merchantField = (hint) => operators(field("Merchant", textBox("merchant"), hint));

export const merchantNote = ({ merchant }) => merchant && el("div.note.operators", foreign(`Merchant ${merchant}`));

export const isEvm = (address) => /^0x/i.test(address);

/** Null is every EVM chain, unless `otherwise` says what. */
export const chainText = (chainId, otherwise = "Every EVM chain") => (chainId == null ? otherwise : chainName(chainId));

export const heightText = (chainId, height) => `${chainId === 0 ? "slot" : "block"} ${count(height)}`;

export const spanText = (chainId, from, through) =>
  `from ${heightText(chainId, from)} through ${heightText(chainId, through)}`;

/** A page's complete range, in a sentence. */
export function rangeText(chainId, { complete_from, complete_through, complete_until, history = [], by_address }) {
  if (complete_through == null) return "No range is complete yet, so anything may be missing.";
  const searched = history.filter(({ proof }) => proof === "search by address")
    .map((each) => ` The part ${spanText(chainId, each.from, each.through)} rests on the node's search by address.`);
  if (by_address) searched.push(" Prism followed it by address, and checked it against the wallet's balances.");
  const until = complete_until ? ` (${moment(complete_until)} UTC)` : "";
  return `Complete ${spanText(chainId, complete_from, complete_through)}${until}. ` +
    `Outside that, anything may be missing.${searched.join("")}`;
}

/** A page's reconciled range, in a sentence. */
export function reconciledText(chainId, { reconciled_from: from, reconciled_through: through, reconciled_until: until }) {
  if (through == null) return "Not checked against the node's balances yet.";
  return `Reconciled with the node's balances ${spanText(chainId, from, through)}${until ? ` (${moment(until)} UTC)` : ""}.`;
}

export const remark = (...content) => el("p.remark", content);

/** How far a wallet's or a decoder's past has been fetched. */
export function historyProgress(chainId, { from, state, progress, detail, complete_from: reached }) {
  const start = heightText(chainId, from);
  return el("div.history",
    badge(HISTORY_TONES[state] ?? "plain", state[0].toUpperCase() + state.slice(1)), ` from ${start}`,
    ["running", "retrying"].includes(state) && el("div",
      el("progress", { value: progress, "aria-label": `History from ${start}` }), ` ${Math.floor(progress * 100)}%`),
    state !== "done" && reached != null && el("div.note", `Complete down to ${heightText(chainId, reached)}`),
    detail && el("div.note", foreign(detail)),
    state === "waiting" && !detail && el("div.note", "Until ", el("code", "prism history"), " takes it"));
}

/** For what must be read before a view's forms and live boxes can be made. */
export function prepared(render) {
  const box = el("div.stack");
  async function load() {
    fill(box, loading());
    fill(box, await render().catch((error) => failure(error, load)));
  }
  load();
  return box;
}

export const fold = (title, ...content) =>
  el("details.panel.fold", el("summary", title), el("div.body.spaced", content));
