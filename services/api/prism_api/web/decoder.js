// One decoder: what it matches, its trouble, and its tables with their complete ranges.

import { change } from "./admin.js";
import { decoderForm } from "./decoder-form.js";
import { condition, pastOf } from "./decoders.js";
import { sure } from "./dialog.js";
import { el } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { notice, report } from "./forms.js";
import { get, orNull, part, pathOf } from "./http.js";
import { facts, panel, state } from "./layout.js";
import { live } from "./live.js";
import { table } from "./paged.js";
import { chainText, headed, spanText } from "./running-parts.js";
import { route } from "./url.js";
import { badge, keyLink, whole } from "./values.js";

const CONTRACTS_SHOWN = 10;

const offspring = ({ source, children, children_from: from }) => [
  `${count(children)}, named by `, el("a.mono", { href: route("tables", ...source.split(".").slice(0, 2)) }, source),
  from !== 0 && el("div.note", from == null
    ? "It has no range until that table is complete from its start."
    : `Those that were named before block ${count(from)} may be unknown.`),
];

function contracts({ addresses, factory }) {
  if (factory) return offspring(factory);
  if (!addresses.length) return "Any contract. Anyone can emit an event of the same shape, so check each row's address.";
  const more = addresses.length - CONTRACTS_SHOWN;
  return [addresses.slice(0, CONTRACTS_SHOWN).map((address) => el("div.mono", address)), more > 0 && `and ${count(more)} more`];
}

const described = (decoder) => facts("facts", [
  ["State", condition(decoder)],
  ["Chain", chainText(decoder.chain_id)],
  decoder.program ? ["Program", keyLink("program")(decoder.program, whole)] : ["Contracts", contracts(decoder)],
  ["Edition", `${decoder.edition}, since ${moment(decoder.changed_at)} UTC`],
  ["History", pastOf(decoder)],
  ["Unknown", count(decoder.unknown), el("div.note", "Calls, events and logs that match nothing in its file")],
  ["Unread", count(decoder.unread), el("div.note", "Transactions whose logs the node cut short, so that events may be missing")],
]);

const columnsOf = (decoder) => ({
  "Table": { look: "flowing", cell: ({ name, filled }) => [
    el("a.mono", { href: route("tables", decoder.name, name) }, name), !filled && [" ", badge("plain", "No longer filled")],
  ] },
  "Complete": { look: "flowing", cell: ({ ranges }) => (ranges.length
    ? ranges.map(({ chain_id: chain, complete_from: from, complete_through: through, proof }) =>
      el("div", chain !== 0 && `${chainText(chain)}: `, spanText(chain, from, through), proof === "by address" && ", by address"))
    : "No range yet") },
  "Did not fit": { look: "flowing", cell: ({ unfit }) =>
    Object.entries(unfit).map(([fit, rows]) => `${count(rows)} ${fit}`).join(", ") || "None" },
  "Rows": { look: "end.unbroken", cell: ({ rows }) => count(rows) },
});

export function decoderView({ parts: [name], signal }) {
  const [path, outcome] = [`decoders/${part(name)}`, report()];

  async function remove({ tables }, drop) {
    const rows = plural(tables.reduce((sum, each) => sum + each.rows, 0), "row");
    const agreed = await (drop
      ? sure(`Drop ${name}?`, `This deletes its ${plural(tables.length, "table")} and ${rows}. That cannot be undone.`, "Drop")
      : sure(`Remove ${name}?`, "Its tables and rows stay, but stop growing, and give no more events.", "Remove"));
    if (!agreed) return;
    outcome.run(async () => {
      await change("DELETE", pathOf(path, { drop }));
      await box.refresh();
      return notice("good", drop ? `Dropped ${name}, with its tables.` : `Removed ${name}. Its tables stay.`);
    });
  }

  const box = live(signal, async () => {
    const decoder = await get(path).catch(orNull);
    if (!decoder) return state("There is no such decoder", "It may have been dropped.");
    const button = (text, drop) => el("button.bad", { "data-key": text, onclick: () => remove(decoder, drop) }, text);
    return [
      panel("Summary", null, described(decoder)),
      panel("Its tables", null, table(columnsOf(decoder), decoder.tables, (each) => each.name)),
      el("div.row.actions", decoder.state === "active" && button("Remove…", false), button("Drop its tables…", true)),
    ];
  });
  return {
    title: name,
    content: [
      headed(signal, "Decoder", name, el("a", { href: route("tables") }, "All tables")),
      box, outcome, decoderForm("Give it a newer file, an index or a history", box.refresh, name),
    ],
  };
}
