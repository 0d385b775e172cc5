// Why the network does not learn, and the button that starts again in a way that does.

import { button, html } from "../shared/dom.js";

/** `restart(changes)` trains afresh with these changes of setting. */
export function diagnosis(restart) {
  let changes;
  const [title, reason] = [html("b"), html("span")];
  const remedy = button("", () => restart(changes), { class: "primary" });
  const box = html("div.diagnosis", { hidden: true }, html("p", {}, title, " ", reason), remedy);

  function draw({ diagnosis: found }) {
    box.hidden = !found;
    if (!found) return;
    changes = found.changes;
    // Only new words are written, or a screen reader would repeat them at every frame.
    for (const [name, element] of Object.entries({ title, reason, remedy }))
      if (element.textContent !== found[name]) element.textContent = found[name];
  }
  return { element: html("div.pinned", { role: "status" }, box), box, draw };
}
