// Taking back whatever changed or replaced the user's points: a stroke, a button, a table, a teaching set or a link.

import { button } from "../shared/dom.js";
import { same } from "../shared/setting.js";

const KEPT = ["set", "noise", "own", "regression", "axes", "names", "table"];
const MAX_STEPS = 100;

/** The Undo button, and `merged(changes)`, which changes the setting as part of the step before. */
export function undoing(setting) {
  const snapshot = () => Object.fromEntries(KEPT.map((name) => [name, setting.get(name)]));
  const steps = [];
  let last = snapshot();
  let recording = true;

  function merged(changes) {
    recording = false;
    setting.set(changes);
    recording = true;
  }

  // With `from_table` left on, a step without points would keep the table that it is to take away.
  const element = button("Undo", () => merged({ ...steps.pop(), from_table: false }), { disabled: true });
  setting.watch(() => {
    const now = snapshot();
    const hidden = last.set === "own" && now.set !== "own" && last.own.length > 0;
    if (recording && (hidden || !same(last.own, now.own))) steps.push(last);
    if (steps.length > MAX_STEPS) steps.shift();
    last = now;
    element.disabled = steps.length === 0;
  });
  return { element, merged };
}
