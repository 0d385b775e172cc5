// A form with a field for each column that a run reads.

import { html } from "../shared/dom.js";

export function form(fields, setting) {
  const cells = () =>
    setting.get("cells").length === fields.length ? setting.get("cells") : fields.map((field) => field.usual);
  const inputs = fields.map(({ name, choices }, at) => {
    const attributes = {
      "aria-label": name,
      oninput: ({ target }) => setting.set({ cells: cells().with(at, target.value) }),
    };
    if (!choices) return html("input", { type: "text", placeholder: "(missing)", ...attributes });
    return html(
      "select",
      attributes,
      choices.map((value) => html("option", { value }, value || "(missing)")),
    );
  });
  const labelled = fields.map(({ name, hint }, at) =>
    html("label.control", {}, html("span.caption", {}, name), inputs[at], hint && html("small.hint", {}, hint)),
  );

  function show() {
    for (const [at, cell] of cells().entries()) if (inputs[at].value !== cell) inputs[at].value = cell;
  }
  return { element: html("div.fields", {}, labelled), cells, show };
}
