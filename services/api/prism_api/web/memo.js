// Memos with a given text, or given bytes.

import * as api from "./api.js";
import { el } from "./dom.js";
import { heading } from "./layout.js";
import { pagedPanel } from "./tables.js";

const memoPanel = (title, filters, ...empty) =>
  pagedPanel(title, ["Memo", "Transaction", "Slot", "Result"],
    (page) => api.memos({ ...filters, ...page }), () => empty);

export const exactMemos = (filters) =>
  memoPanel("Exactly this memo", filters, "No such memo", "Case and spaces count.");

export const memoView = (memo) => [
  heading("Memo", el("span.memo", memo),
    el("span.muted", "Anyone can write a memo. To check a payment, open the receiving address.")),
  exactMemos({ memo }),
  memoPanel("Memos that start with it", { prefix: memo }, "No memo starts with this"),
];

export const memoHexView = (memo_hex) => [
  heading("Memo bytes", el("span.mono", memo_hex)),
  exactMemos({ memo_hex }),
];
