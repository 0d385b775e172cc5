// The runs that this view has saved. Each is large and has a copy of its photos, so each can be deleted here.

import { ask } from "../shared/api.js";
import { button, html, put } from "../shared/dom.js";
import { count } from "../shared/format.js";

export const runLink = ({ id, name }) => html("a", { href: `#runs?run=${id}` }, `${name}-${id}`);

export function savedRuns(album, notice) {
  const element = html("details.panel.saved");

  function deleteButton(label, runs) {
    const question = `Delete ${count(runs.length, "run")} and the copied photos from the disk? This cannot be undone.`;
    return button(label, () => confirm(question) && refresh(runs.map(({ id }) => id)));
  }

  async function refresh(unwanted = []) {
    const trained = album.get("trained");
    try {
      const runs = await ask("photos/saved", { delete: unwanted });
      const megabytes = Math.round(runs.reduce((sum, run) => sum + run.bytes, 0) / 1e6);
      const rows = runs.map((run) => html("div.row.spread", {}, runLink(run), deleteButton("Delete", [run])));
      const summary = html("summary", {}, `On disk: ${count(runs.length, "run")} with photos, ${megabytes} MB`);
      const older = runs.length > 2 && deleteButton("Delete all but the newest", runs.slice(1));
      put(element, runs.length > 0 && [summary, rows, html("div.row", {}, older, deleteButton("Delete all", runs))]);
      const isGone = trained && !runs.some(({ id }) => id === trained.run.id);
      if (isGone && trained === album.get("trained")) album.change([], [trained]);
      notice.clear(refresh);
    } catch (error) {
      notice.show(error, refresh);
    }
  }
  return { element, refresh };
}
