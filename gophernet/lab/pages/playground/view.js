// The playground: asks for one frame after another, and hands each to the parts that draw it.

import { ask, latest } from "../shared/api.js";
import { chart, lineKey } from "../shared/chart.js";
import { choices } from "../shared/controls.js";
import { button, html, panel, put } from "../shared/dom.js";
import { fixed, inGroups, percent } from "../shared/format.js";
import { heading, showCode } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { Result } from "../shared/result.js";
import { through } from "../shared/setting.js";
import { dataControls, isRegression, keepComplete, ownPoints } from "./data.js";
import { diagnosis } from "./diagnosis.js";
import { network } from "./network.js";
import { plane } from "./plane.js";
import { NO_TABLE, errorInWords } from "./table.js";
import { trainingControls } from "./training.js";

export { privateNames } from "./table.js";
export const TITLE = "Playground";
export const SHORT_TITLE = "Playground";
export const DEFAULTS = {
  set: "spirals",
  rows: 400,
  noise: 0.03,
  classes: 2,
  own: [],
  regression: false,
  ...NO_TABLE,
  features: ["x", "y"],
  layers: [8, 8, 6],
  activator: "tanh",
  loss: "cross-entropy",
  optimizer: "adam",
  rate: 0.01,
  rate_changes: [],
  batch_size: 25,
  penalty: "none",
  strength: 0.001,
  dropout: 0,
  seed: 0,
  speed: 2,
  epoch: 0,
};

const MAX_EPOCHS = 100_000;
const FRAME_TIME = 30; // milliseconds, at least
const SPEEDS = [
  [1, "1×"],
  [2, "2×"],
  [10, "10×"],
  [50, "50×"],
];
// The server keeps a network under this name. A reload takes the name along, and a duplicated tab gets its own.
const TAB = sessionStorage.getItem("tab") ?? crypto.randomUUID();
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => sessionStorage.setItem("tab", TAB));

/** The setting as the server takes it. */
function request(setting) {
  const { set, rows, noise, classes, regression, own, axes, names, table, from_table, speed, epoch, ...rest } =
    setting.values;
  return {
    ...rest,
    points: { name: set, rows, noise, classes, regression, own: set === "own" ? ownPoints(setting) : [] },
    rate_changes: inGroups(rest.rate_changes.map(Number), 2),
  };
}

function losses(setting) {
  const curves = chart("Loss");
  const table = html("div.losses");
  function draw({ curve, accuracy, errors }) {
    curves.draw([1, 2].map((column) => curve.map((row) => [row[0], row[column]])));
    put(
      table,
      ["Training", "Validation"].map((name, at) =>
        html(
          "div",
          {},
          lineKey(at, name),
          html("output", { "aria-label": `${name} loss`, "aria-live": "off" }, fixed(curve.at(-1)[at + 1], 4)),
          accuracy[at] !== null && html("small", {}, `${percent(accuracy[at], 0)} right`),
          errors[at] !== null && html("small", {}, errorInWords(setting, errors[at])),
        ),
      ),
    );
  }
  return { element: html("div.progress", {}, curves.element, table), draw };
}

export function build(setting) {
  keepComplete(setting);
  const notice = new Notice(setting);
  let epoch = setting.get("epoch"); // it enters the setting, and so the address, only at rest
  let running = false;
  let frame, timer, drawn;

  // The rate may change in mid-run. Any other change starts training afresh.
  const rate = () => Number(setting.get("rate_changes").at(-1) ?? setting.get("rate"));
  const edited = through(setting, {
    get: (name) => (name === "rate" ? rate() : setting.get(name)),
    set(changes) {
      if (!("rate" in changes) || epoch === 0 || frame?.diverged) return restart(changes);
      const earlier = inGroups(setting.get("rate_changes"), 2).filter(([at]) => at < epoch);
      setting.set({ rate_changes: [...earlier.flat(), epoch, changes.rate], epoch });
    },
  });

  function restart(changes = {}) {
    const values = { ...setting.values, rate: rate(), ...changes, rate_changes: [], epoch: 0 };
    if (isRegression(values) !== isRegression(setting.values))
      values.loss = isRegression(values) ? "squared" : DEFAULTS.loss;
    setting.set(values);
  }

  const data = dataControls(edited, notice);
  const picture = plane(setting, data.brush);
  const diagram = network(edited, picture.showUnit, () => explain());
  const progress = losses(setting);
  const trouble = diagnosis((changes) => {
    restart(changes);
    run();
  });
  const result = new Result(setting, () => request(setting));
  result.shownIn(picture.element, diagram.picture, progress.element, trouble.box);
  const counter = html("output", { "aria-label": "Epoch", "aria-live": "off" }, "0");
  const toggle = button("▶ Run", () => (running ? pause() : run()), { class: "primary" });

  const refresh = latest(notice, async (signal) => {
    const [asked, started] = [request(setting), performance.now()];
    clearTimeout(timer);
    const train = () => ask("playground", { tab: TAB, setting: asked, epoch }, { signal, onProgress: showEpoch });
    frame = await result.from(train).catch((error) => {
      if (error.name !== "AbortError") pause();
      throw error;
    });
    if (result.value?.diverged || result.value?.epoch >= MAX_EPOCHS) pause();
    // The server trains on while a frame is drawn. A tab in the background draws none, so it stops here.
    await drawn;
    drawn = new Promise(requestAnimationFrame).then(draw.bind(null, frame, asked)).catch(reportError);
    if (running) timer = setTimeout(advance, started + FRAME_TIME - performance.now());
  });

  function showEpoch(shown) {
    counter.textContent = shown.epoch.toLocaleString("en");
    counter.previousSibling.textContent = shown.epoch < MAX_EPOCHS ? "Epoch" : "Last epoch";
  }

  function draw(shown, asked) {
    showEpoch(shown);
    for (const part of [picture, diagram, progress, trouble]) part.draw(shown, asked);
  }

  function advance() {
    if (!running) return;
    epoch = Math.min(frame?.epoch === epoch ? epoch + setting.get("speed") : epoch, MAX_EPOCHS);
    refresh();
  }

  function setRunning(now) {
    running = now;
    toggle.textContent = running ? "❚❚ Pause" : "▶ Run";
  }

  function run() {
    if (result.value?.diverged || epoch >= MAX_EPOCHS) restart();
    setRunning(true);
    advance();
  }

  function pause(further = 0) {
    setRunning(false);
    const last = Math.min(epoch + further, MAX_EPOCHS);
    if (last !== setting.get("epoch")) setting.set({ epoch: last });
  }

  function reset() {
    setRunning(false);
    restart();
  }

  setting.watch((changes) => {
    epoch = changes.epoch ?? epoch;
    refresh();
  });
  refresh();

  const explain = latest(notice, async () => {
    const note =
      "For one batch: the rows of X are its inputs, and T holds its targets. Penalty and dropout are left out.";
    const code = await ask("playground/formulas", request(setting));
    showCode("The formulas behind the picture", [{ title: "As mg.explain derives them", note, code }]);
  });

  async function code() {
    await refresh.settled;
    const note = `It trains to epoch ${result.value?.epoch}, and prints the same losses.`;
    return [{ title: "Python", note, code: result.value?.script }];
  }

  const transport = html(
    "div.panel.transport",
    {},
    html(
      "div.row",
      {},
      toggle,
      button("Step", () => pause(1)),
      button("Reset", reset),
    ),
    html(
      "div.row",
      {},
      html("span.epoch", {}, html("small", {}, "Epoch"), counter),
      choices(setting, "speed", "Epochs a frame", SPEEDS),
    ),
  );
  const ground = html(
    "div.ground",
    {},
    transport,
    trainingControls(edited),
    data.element,
    diagram.element,
    panel("result", null, picture.element, data.brush.element, progress.element),
  );
  const about =
    "Choose points, shape a network, and press Run. Each small square shows what one unit computes over the plane.";
  const element = html(
    "div",
    {},
    heading({ title: TITLE, about, setting, code, hold: pause }),
    notice.element,
    html("div", {}, ground, trouble.element),
  );
  return { element, leave: pause };
}
