// Choosing the playground's points: a teaching set, points drawn by hand, or two columns of a table.

import { ask, latest } from "../shared/api.js";
import { choices, slider, wholeNumbers } from "../shared/controls.js";
import { html, panel } from "../shared/dom.js";
import { inGroups } from "../shared/format.js";
import { follow, through } from "../shared/setting.js";
import { brushes } from "./brush.js";
import { drawPoints } from "./marks.js";
import { privateNames, tableControls } from "./table.js";

const SETS = {
  spirals: "Spirals",
  moons: "Moons",
  circles: "Circles",
  xor: "XOR",
  blobs: "Blobs",
  hill: "Hill",
  waves: "Waves",
};
const USUAL_NOISE = { spirals: 0.03, moons: 0.1, circles: 0.07, xor: 0.05, blobs: 0.25, hill: 0.05, waves: 0.05 };
const NOISES = [0, 0.01, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5];
const THUMBNAIL = 96;

export const isRegression = ({ set, regression }) => (set === "own" ? regression : ["hill", "waves"].includes(set));
export const ownPoints = (setting) => inGroups(setting.get("own").map(Number), 3);

/** Adds to the setting, now and after each change, what its points imply and an address may have left out. */
export function keepComplete(setting) {
  let before = setting.values;
  follow(setting, () => {
    const values = { ...setting.values };
    // An address holds no rows of a table, so an edited one goes on with the table that this tab has.
    if (values.from_table && !values.own.length && before.axes.length)
      for (const name of [...privateNames(before), "regression"]) values[name] = before[name];
    if (values.axes.length) values.from_table = true;
    if (!(values.axes.length && values.table?.chosen)) values.table = null;
    if (ownPoints(setting).some(([, , answer]) => answer < 0 || answer % 1)) values.regression = true;
    if (isRegression(values) && values.loss === "cross-entropy") values.loss = "squared";
    const changes = Object.entries(values).filter(([name, value]) => value !== setting.get(name));
    before = values;
    if (changes.length) setting.set(Object.fromEntries(changes));
  });
}

function tiles(setting, notice) {
  const canvases = Object.fromEntries(
    Object.keys(SETS).map((set) => [set, html("canvas", { width: THUMBNAIL, height: THUMBNAIL })]),
  );
  latest(notice, async () => {
    for (const [set, points] of Object.entries(await ask("playground/sets", USUAL_NOISE))) {
      const reach = 1.1 * Math.max(...points.flatMap(([x, y]) => [Math.abs(x), Math.abs(y)]));
      const regression = isRegression({ set });
      drawPoints(canvases[set].getContext("2d"), points, {
        size: THUMBNAIL,
        reach,
        radius: regression ? 5 : 3,
        regression,
        bare: true,
      });
    }
  })();
  const options = Object.entries(SETS).map(([set, title]) => [set, [canvases[set], title]]);
  const withNoise = through(setting, {
    set: ({ set }) => setting.set({ set, noise: USUAL_NOISE[set] ?? setting.get("noise") }),
  });
  return choices(
    withNoise,
    "set",
    "Points",
    [...options, ["own", [html("i", { "aria-hidden": "true" }, "✎"), "Yours"]]],
    "tiles",
  );
}

export function dataControls(setting, notice) {
  const classes = slider(setting, "classes", "Classes", wholeNumbers(2, 6));
  const generated = [
    slider(setting, "noise", "Noise", NOISES),
    slider(setting, "rows", "Points", [40, 100, 200, 400, 1000]),
  ];
  follow(setting, () => {
    classes.hidden = !["spirals", "blobs"].includes(setting.get("set"));
    for (const control of generated) control.hidden = setting.get("set") === "own";
  });
  const element = panel("points", "Data", tiles(setting, notice), generated, classes, tableControls(setting, notice));
  return { element, brush: brushes(setting) };
}
