// The table's first rows, the choice of its target and inputs, and what the reader made of them.

import { INK, bytesOf, paint } from "../shared/colours.js";
import { toggled } from "../shared/controls.js";
import { html, put } from "../shared/dom.js";
import { count } from "../shared/format.js";

const TASKS = [
  ["", "Automatic"],
  ["classification", "Predict a class"],
  ["regression", "Predict a number"],
];
const TEST_ROWS =
  "Test rows are random by default. To test on new patients or shops, choose their column as Group. " +
  "To test on the future, choose the dates as Latest.";

function select(label, options, value, change) {
  const items = options.map(([each, text]) => html("option", { value: each, selected: each === value }, text));
  const control = html("select", { "aria-label": label, onchange: () => change(control.value) }, items);
  return html("label.control", {}, html("span.caption", {}, label), control);
}

/** The menus that depend on the file: of its sheets and its columns. */
function menusFor(setting, { sheets, sheet, columns, target }) {
  const among = (label, names, value, prompt, change) => {
    const options = names.map((name) => [name, name]);
    return select(label, names.includes(value) ? options : [["", value || prompt], ...options], value, change);
  };
  const optional = (name, label, more = []) => {
    const names = new Set(["", ...more, ...columns, setting.get(name)]); // a value that is no column must show too
    const options = [...names].map((each) => [each, each || "None"]);
    return select(label, options, setting.get(name), (value) => setting.set({ [name]: value }));
  };
  // What was said of one sheet's rows and columns does not hold for another's.
  const chooseSheet = (name) => {
    const kept = ["data", "preset", "hidden", "epochs", "rate", "seed"].map((key) => [key, setting.get(key)]);
    setting.set({ ...setting.defaults, ...Object.fromEntries(kept), sheet: name });
  };
  // The sheet is named too, since the reader would look for the target in every sheet.
  const chooseTarget = (name) =>
    setting.set({
      target: name,
      task: "",
      sheet: sheet ?? "",
      ignore: setting.get("ignore").filter((other) => other !== name),
    });
  return [
    sheets.length > 1 && among("Sheet", sheets, sheet ?? setting.get("sheet"), "Choose a sheet", chooseSheet),
    columns.length > 0 && [
      among("Target", columns, target, "Choose a column", chooseTarget),
      select("Task", TASKS, setting.get("task"), (task) => setting.set({ task })),
      optional("group", "Group"),
      optional("latest", "Latest", ["row"]),
      html("p.hint", {}, TEST_ROWS),
    ],
  ];
}

function firstRows(setting, { columns, rows, target, inputs }) {
  const shown = columns.slice(0, rows[0]?.length);
  const ignored = (name) => setting.get("ignore").includes(name);
  const role = (name) =>
    name === target ? "target" : ignored(name) || inputs?.includes(name) === false ? "unused" : null;
  const head = (name) => {
    const onchange = () => setting.set({ ignore: toggled(setting.get("ignore"), name) });
    const refused = role(name) === "unused" && !ignored(name); // by the reader, which says why
    const box = html("input", {
      type: "checkbox",
      checked: !role(name),
      disabled: refused,
      "aria-label": `Use ${name}`,
      onchange,
    });
    return html(
      "th",
      { class: role(name) },
      name === target ? [name, html("small", {}, "target")] : html("label.tick", {}, box, name),
    );
  };
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell, at) => html("td", { class: role(shown[at]) }, cell)),
    ),
  );
  const rest =
    shown.length < columns.length ? ` ${count(columns.length - shown.length, "more column")} not shown.` : "";
  return [html("table", {}, html("thead", {}, html("tr", {}, shown.map(head))), html("tbody", {}, body)), rest];
}

export function preview(setting) {
  const [menus, scroller, hint, findings] = [
    html("div.fields"),
    html("div.scroller", { tabindex: 0 }),
    html("p.hint"),
    html("div.preview"),
  ];
  const errorNotice = html("p.notice", { role: "alert" });
  const element = html("div.preview", {}, menus, errorNotice, scroller, hint, findings);

  function draw(found) {
    menus.hidden = findings.hidden = !found;
    scroller.hidden = !found?.columns.length;
    hint.textContent = "The first rows will appear here, with what each column was taken for.";
    put(errorNotice, found?.read_error);
    if (!found) return;
    const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;
    const target = found.target ?? setting.get("target");
    put(menus, menusFor(setting, { ...found, target }));
    const [table, rest] = firstRows(setting, { ...found, target });
    put(scroller, table);
    const commas = found.decimal === "," ? " In this file 1,5 is one and a half; the lab itself writes 1.5 and 1,000." : "";
    const columns = count(found.columns.length, "column");
    if (!scroller.hidden) hint.textContent = `The first rows of ${columns}. Untick a column to ignore it.${rest}${commas}`;
    const picture = ({ pixels, width }) =>
      paint(html("canvas", { role: "img", "aria-label": "A row" }), bytesOf(pixels), INK, width);
    put(
      findings,
      found.pictures?.length > 0 && html("div.row.examples", {}, found.pictures.map(picture)),
      html(
        "ul",
        {},
        found.lines?.map((line) => html("li", {}, line)),
      ),
    );
    [...element.querySelectorAll("[aria-label]")].find((control) => control.ariaLabel === focused)?.focus();
  }
  return { element, findings, draw };
}
