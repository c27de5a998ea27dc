// Controls, forms, filters that live in the URL, and the box that tells what came of an action.

import { el, fill } from "./dom.js";
import { field } from "./layout.js";
import { remember } from "./url.js";

const DAY_MS = 86_400_000;
const PLAIN = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };

export const textBox = (name, attributes) => el("input", { name, ...PLAIN, ...attributes });

export const numberBox = (name, attributes) =>
  textBox(name, { inputmode: "numeric", pattern: "\\s*\\d[\\d,_ ]*", title: "A whole number", ...attributes });

export const dateBox = (name) => el("input", { name, type: "date", min: "1970-01-01", max: "9998-12-31" });

/** `options` are pairs of a value and its text. */
export const optionsOf = (options) =>
  options.map(([value, text]) => el("option", { value, "data-key": value }, text));

export const choice = (name, options) => el("select", { name }, optionsOf(options));

export const tick = (label, name, value, checked) =>
  el("label.tick", el("input", { type: "checkbox", name, value, checked: checked ? "" : null }), label);

/** As the page itself writes one, or with no separators. Undefined if it is blank. */
export const numberIn = (text) => (text ? Number(text.replace(/[,_ ]/g, "")) : undefined);

/** The API's `since` and `until` for whole days in UTC, both included. */
export function days(from, through) {
  const next = new Date(Date.parse(through) + DAY_MS);
  // A bad date goes to the API, which refuses it; left out, it would widen the answer.
  return { since: from, until: through && (next.toJSON()?.slice(0, 10) ?? through) };
}

/** Each field's trimmed text by its name, or undefined if it is blank. */
export const valuesOf = (form) => Object.fromEntries([...form.elements].filter(({ name }) => name).map((box) =>
  [box.name, (box.type !== "checkbox" || box.checked) && box.value.trim() || undefined]));

/** `submit(values, form)` is called in place of sending it. */
export function form(look, submit, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    submit(valuesOf(node), node);
  }
  const node = el(`form.${look}`, { onsubmit }, content);
  return node;
}

/**
 * A form whose values are in the URL, and what `build(values, signal)` gives for them. That is built
 * anew for other values, so that no rows of the last filter can stand for this one's.
 * `length` is the parameter in which a list keeps its place.
 */
export function filtered(signal, { parameters, fields, action, length }, build) {
  const results = el("div.stack");
  let shown;
  function show(values) {
    shown?.abort();
    shown = new AbortController();
    fill(results, build(values, AbortSignal.any([signal, shown.signal])));
  }
  const filters = form("filter-bar", (values) => {
    remember({ ...values, [length]: null, [`${length}-top`]: null });
    show(values);
  }, fields, el("button", action));
  const given = {};
  for (const box of [...filters.elements].filter(({ name }) => parameters[name])) {
    const value = (given[box.name] = parameters[box.name]);
    if (box.options && ![...box.options].some((each) => each.value === value)) box.append(...optionsOf([[value, value]]));
    if (box.type === "checkbox") box.checked = true;
    else box.value = value;
  }
  filters.addEventListener("change", ({ target }) => {
    if (target.matches("select, [type=checkbox]")) filters.requestSubmit();
  });
  show(given);
  return [filters, results];
}

export const notice = (tone, ...content) => el(`div.told.told-${tone}`, content);

function trouble(error) {
  const message = error.message.replace(/^file: /, "");
  return error.uncertain
    ? notice("warn", el("strong", "Not confirmed: this may yet take effect. "), message)
    : notice("bad", message[0].toUpperCase(), message.slice(1));
}

/** The box's `run(work)` shows what `work` resolves to, or why it failed. One runs at a time. */
export function report() {
  const box = el("div.report", { role: "status", tabindex: -1 });
  let busy = false; // not `disabled`, which would drop the keyboard's focus

  async function run(work) {
    if (busy) return;
    busy = true;
    fill(box, notice("plain", "Working…"));
    fill(box, await work().catch(trouble));
    busy = false;
    // The button that was pressed may have gone with its row.
    if (document.activeElement === document.body) box.focus({ preventScroll: true });
    box.firstChild?.scrollIntoView({ block: "nearest" });
  }
  return Object.assign(box, { run });
}

async function textOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2)] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file.name} is not text in UTF-8. Save it as that, or as CSV UTF-8.`);
  }
}

/** Text that is typed, or a file that is chosen or dropped: whichever came last. */
export function textOrFile({ label, hint, fileLabel, onfile }) {
  const area = el("textarea.mono", { ...PLAIN, rows: 3, oninput: () => { picker.value = ""; } });
  const picker = el("input", { type: "file", onchange() {
    if (!picker.files.length) return;
    area.value = "";
    onfile?.(picker.files[0]);
  } });
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const node = el("div.dropzone", {
    ondragover: (event) => hasFiles(event) && event.preventDefault(),
    ondrop(event) {
      if (!hasFiles(event)) return;
      event.preventDefault();
      const [dropped, first] = [event.dataTransfer.files, new DataTransfer()];
      first.items.add(dropped[0]);
      picker.files = first.files;
      for (const type of ["input", "change"]) picker.dispatchEvent(new Event(type, { bubbles: true }));
    },
  }, field(label, area, hint), field(fileLabel, picker));

  async function text() {
    if (picker.files.length) {
      return textOf(picker.files[0]).catch((error) => {
        // A browser will not read a file that was saved again after it was chosen.
        if (!(error instanceof DOMException)) throw error;
        picker.value = "";
        throw new Error("The file has changed or cannot be read. Choose it again.");
      });
    }
    if (!area.value.trim()) throw new Error("Paste the text, or choose a file.");
    return area.value;
  }
  return { node, text };
}
