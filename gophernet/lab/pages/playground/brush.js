// Placing and erasing the user's own points.

import { choices, member, slider, wholeNumbers } from "../shared/controls.js";
import { button, html } from "../shared/dom.js";
import { inGroups } from "../shared/format.js";
import { Setting, follow, through } from "../shared/setting.js";
import { mark } from "./marks.js";
import { NO_TABLE, showsTable } from "./table.js";
import { undoing } from "./undo.js";

const MAX_POINTS = 1000;
const ERASER = -1;
const ERASER_REACH = 0.15;

/** A table's picture takes no brush, so that each of its points is a row. */
export const isDrawing = (setting) => setting.get("set") === "own" && !showsTable(setting);

/** The brush's controls, and `dab(x, y, startsStroke)`, which uses it at a place in the plane. */
export function brushes(setting) {
  const held = new Setting("", { tool: 0, value: 1, gestures: [] });
  const undo = undoing(setting);
  const erase = [ERASER, "Erase"];
  const swatch = (at) => [at, html("span", { role: "img", "aria-label": `Class ${at + 1}` }, mark(at))];
  const forClasses = choices(held, "tool", "Brush", [...wholeNumbers(0, 5).map(swatch), erase], "segments.swatches");
  const forValues = html(
    "div.pair",
    {},
    slider(held, "value", "Value to place", [-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1]),
    choices(held, "tool", "Brush", [[0, "Place"], erase], "segments.swatches"),
  );
  const swipe = member(held, "gestures", "swipe", "Draw by swiping, instead of scrolling");
  const full = html("p.hint", {}, "That is 1,000 points, the most that the playground takes.");

  function clear(changes) {
    held.set({ tool: 0 });
    setting.set({ own: [], ...NO_TABLE, ...changes });
  }

  const task = choices(through(setting, { set: clear }), "regression", "What to learn", [
    [false, "Classes"],
    [true, "Values"],
  ]);
  const wipe = button("Clear points", () => clear());
  const tools = html("div.brush", {}, forClasses, forValues, swipe, full);
  const element = html("div.brush", {}, tools, html("div.row", {}, task, wipe, undo.element));
  follow(setting, () => {
    tools.hidden = task.hidden = !isDrawing(setting);
    wipe.hidden = setting.get("set") !== "own";
    undo.element.hidden = wipe.hidden && undo.element.disabled;
    forValues.hidden = !(forClasses.hidden = setting.get("regression"));
    full.hidden = setting.get("own").length < 3 * MAX_POINTS;
    if (setting.get("regression") && held.get("tool") > 0) held.set({ tool: 0 });
  });

  let strokeRecorded;
  function dab(x, y, startsStroke) {
    const points = inGroups(setting.get("own"), 3);
    const point = [x.toFixed(2), y.toFixed(2), held.get(setting.get("regression") ? "value" : "tool")].map(Number);
    const next =
      held.get("tool") === ERASER
        ? points.filter((other) => Math.hypot(other[0] - x, other[1] - y) > ERASER_REACH)
        : [...points, point].slice(0, MAX_POINTS);
    if (startsStroke) strokeRecorded = false;
    if (next.length === points.length) return;
    (strokeRecorded ? undo.merged : setting.set)({ own: next.flat(), ...NO_TABLE });
    strokeRecorded = true;
  }
  return { element, dab, drawsBySwipe: () => isDrawing(setting) && held.get("gestures").includes("swipe") };
}
