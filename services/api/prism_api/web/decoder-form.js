// Takes an IDL or ABI, shows what it would make and change, and then adds it.

import { change } from "./admin.js";
import { el, fill } from "./dom.js";
import { plural } from "./format.js";
import { form, notice, numberBox, numberIn, report, textBox, textOrFile } from "./forms.js";
import { get, orNull, part } from "./http.js";
import { field } from "./layout.js";
import { fold, foreign } from "./running-parts.js";
import { route } from "./url.js";
import { badge } from "./values.js";

const OPEN_UP_TO = 6;

const nameFrom = (file) =>
  file.name.split(".")[0].toLowerCase().replace(/[^a-z0-9]+/g, "_").replace(/^[^a-z]+|_$/g, "").slice(0, 40);

const sentences = (texts) => texts.length > 0 && el("ul", texts.map((text) => el("li", foreign(text))));

const plannedTable = (open) => ({ name, filled, columns }) =>
  el("details", { open: open ? "" : null },
    el("summary", el("b.mono", name), ` ${plural(columns.length, "column")} `, !filled && badge("warn", "No longer filled")),
    el("ul.columns", columns.map((column) =>
      el("li", el("span.mono", column.name), " ", el("span.muted", column.type), column.indexed && [" ", badge("plain", "indexed")]))));

function preview(plan, existing, onclick) {
  const filled = plural(plan.tables.filter((each) => each.filled).length, "table");
  const same = existing?.edition === plan.edition;
  let title = `${plan.name} will have ${filled}, from this ${plan.chain === "evm" ? "ABI" : "IDL"}.`;
  if (existing) title = same ? `${plan.name} has this already.` : `${plan.name} exists. Its edition ${plan.edition} will fill ${filled}.`;
  return notice("plain.spaced", el("strong", title, " Nothing has been changed yet."),
    sentences([...plan.changes, ...plan.notes]),
    existing && !same && !plan.changes.length && el("p", "No table or column changes."),
    plan.tables.map(plannedTable(plan.tables.length <= OPEN_UP_TO)),
    !same && el("button.primary", { onclick }, existing ? `Update ${plan.name}` : `Add ${plan.name}`));
}

/** With a `name`, it makes a new edition of that decoder. */
export function decoderForm(title, refresh, name) {
  const outcome = report();
  const named = textBox("name", { required: "", value: name, readonly: name && "" });
  let [suggested, edits] = ["", 0];
  const source = textOrFile({
    label: "IDL or ABI", fileLabel: "Or choose or drop a file",
    hint: "An Anchor IDL, an ABI or a build artefact, or lines such as: event Paid(address indexed to, uint256 amount)",
    onfile(file) {
      if (!name && named.value === suggested) named.value = suggested = nameFrom(file);
      node.requestSubmit();
    },
  });

  const add = (fields) => outcome.run(async () => {
    const added = await change("POST", "decoders", fields);
    node.reset();
    suggested = "";
    refresh();
    return notice("good", el("a", { href: route("tables", added.name) }, added.name),
      ` is at edition ${added.edition}. Blocks from now on are decoded with it.`, sentences(added.notes));
  });

  const node = form("spaced", (values) => outcome.run(async () => {
    const before = edits;
    const fields = {
      name: values.name, file: await source.text(), program: values.program, factory: values.factory,
      chain_id: numberIn(values.chain), from: numberIn(values.from),
      // Apart, since the API bounds the length of each.
      ...Object.fromEntries(["addresses", "only", "indexes"].map((list) => [list, values[list]?.match(/[^\s,;]+/g) ?? []])),
    };
    const plan = await change("POST", "decoders", { ...fields, dry_run: true });
    const existing = await get(`decoders/${part(plan.name)}`).catch(orNull);
    return edits === before ? preview(plan, existing, () => add(fields)) : notice("plain", "The form has changed. Preview it again.");
  }),
  name && el("p.muted", "Its program, contracts, factory, chain and indexes stay unless you give others. ",
    "Write any under Contracts to lift that filter."),
  source.node,
  el("div.field-grid",
    field("Name", named, "Of its schema in PostgreSQL."),
    field("Indexes", textBox("indexes"), "Columns to filter by, such as mint, or table.column."),
    field("Only", textBox("only"), "These instructions and events. With none, all."),
    field("History from", numberBox("from"), "A slot or block. With none, from now on."),
    field("Program", textBox("program"), "For an IDL that names none, or another."),
    field("Contracts", textBox("addresses"), `For an ABI: their addresses.${name ? "" : " With none, any."}`),
    field("Factory", textBox("factory"), "In place of contracts: the decoder.table.column that names them."),
    field("Chain id", numberBox("chain"), `For an ABI.${name ? "" : " With none, every EVM chain."}`)),
  el("button", "Preview"));
  // What is added must be what was previewed.
  node.addEventListener("input", () => {
    edits += 1;
    if (outcome.querySelector("button")) fill(outcome);
  });
  return fold(title, node, outcome);
}
