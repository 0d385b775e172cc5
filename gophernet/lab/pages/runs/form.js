// A form with a field for each column that a run reads.

import { html } from "../shared/dom.js";

const option = (value) => html("option", { value }, value || "(missing)");

export function form(fields, setting) {
  const cells = () =>
    setting.get("cells").length === fields.length ? setting.get("cells") : fields.map((field) => field.usual);
  const inputs = fields.map(({ name, choices, suggestions }, at) => {
    const attributes = {
      "aria-label": name,
      oninput: ({ target }) => setting.set({ cells: cells().with(at, target.value) }),
    };
    const list = suggestions && `suggestions-${at}`;
    if (!choices) return html("input", { type: "text", placeholder: "(missing)", list, ...attributes });
    return html("select", attributes, choices.map(option));
  });
  const labelled = fields.map(({ name, hint, suggestions }, at) =>
    html(
      "label.control",
      {},
      html("span.caption", {}, name),
      inputs[at],
      hint && html("small.hint", {}, hint),
      suggestions && html("datalist", { id: `suggestions-${at}` }, suggestions.map(option)),
    ),
  );

  function show() {
    for (const [at, cell] of cells().entries()) if (inputs[at].value !== cell) inputs[at].value = cell;
  }
  return { element: html("div.fields", {}, labelled), cells, show };
}
