// Two columns of a table as the playground's points.

import { ask, latest, upload } from "../shared/api.js";
import { fileDrop, menu } from "../shared/controls.js";
import { html, put } from "../shared/dom.js";
import { inGroups, rangeLabels } from "../shared/format.js";
import { Setting, follow, through } from "../shared/setting.js";

/** `table` holds what the menus need. A link keeps only `from_table`, so that it can say what it lacks. */
export const NO_TABLE = { axes: [], names: [], table: null, from_table: false };
export const privateNames = ({ axes }) => (axes.length ? ["own", "axes", "names", "table"] : []);
export const showsTable = (setting) => setting.get("set") === "own" && setting.get("axes").length > 0;

/** A name and two values for each of x, y and the target: those at the plane's edges, and the target's at ±1. */
export const tableAxes = (setting) =>
  showsTable(setting) ? inGroups(setting.get("axes"), 3).map(([name, ...ends]) => [name, ...ends.map(Number)]) : [];

function clock(seconds) {
  const time = new Date(Math.round(Math.abs(seconds) * 10) * 100);
  return `${seconds < 0 ? "−" : ""}${Math.floor(time / 3.6e6)}${time.toISOString().slice(13, 21).replace(".0", "")}`;
}

/** Labels for values of x (0), y (1) or the target (2). Times are read as seconds, and shown as times again. */
export const labelsFor = (setting, at, values) =>
  showsTable(setting) && setting.get("table")?.times[at] ? values.map(clock) : rangeLabels(values);

/** A mean absolute error in words, and in the target's own units if it comes from a table. */
export function errorInWords(setting, error) {
  const [, low, high] = tableAxes(setting)[2] ?? [null, -1, 1];
  return `off by ${labelsFor(setting, 2, [(error * (high - low)) / 2])} on average`;
}

export function tableControls(setting, notice) {
  const menus = html("div.columns");
  let wanted, shown, chosen; // `wanted` is a file, or a choice of its columns

  const load = latest(notice, async (signal) => {
    try {
      const asked = wanted instanceof File ? { upload: await upload(wanted, signal) } : wanted;
      const { points, regression, axes, names, ...table } = await ask("playground/columns", asked, { signal });
      setting.set({ set: "own", own: points.flat(), regression, axes, names, table, from_table: true });
    } catch (error) {
      if (shown && error.name !== "AbortError") chosen.set(shown.chosen); // the menus name what is in the picture
      throw error;
    }
  });

  function open(fileOrChoice) {
    wanted = fileOrChoice;
    load();
  }

  function showMenus({ sheets, numeric, columns, note }) {
    chosen = new Setting("", shown.chosen);
    const choosing = through(chosen, {
      set(changes) {
        chosen.set(changes);
        open("sheet" in changes ? { upload: chosen.get("upload"), ...changes } : chosen.values);
      },
    });
    const focused = menus.contains(document.activeElement) && document.activeElement.ariaLabel;
    const parts = [
      ...(sheets.length > 1 ? [["sheet", "Sheet", sheets]] : []),
      ["across", "Across (x)", numeric],
      ["up", "Up (y)", numeric],
      ["target", "Target", columns],
    ].map(([name, label, options]) => menu(choosing, name, label, options.map((text) => [text, text])));
    put(menus, parts, html("p.hint", {}, note));
    parts.find((part) => part.control.ariaLabel === focused)?.control.focus();
  }

  follow(setting, () => {
    menus.hidden = !(showsTable(setting) && setting.get("table"));
    if (!menus.hidden && shown !== setting.get("table")) showMenus((shown = setting.get("table")));
  });
  return [fileDrop(open, "Use a table", "two of its columns"), menus];
}
