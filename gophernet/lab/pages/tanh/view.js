// Why tanh failed: one or two settings, each retrained at every change.

import { ask, latest } from "../shared/api.js";
import { choices, member, rangeSlider, slider, wholeNumbers } from "../shared/controls.js";
import { button, html, panel, put } from "../shared/dom.js";
import { heading } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { Result } from "../shared/result.js";
import { follow, same, through } from "../shared/setting.js";
import { GO, LESSONS } from "./lessons.js";
import { results } from "./results.js";

export const TITLE = "Why tanh failed";
export const SHORT_TITLE = "tanh";

// A side is the prefix of its names in the setting.
const [A, B] = ["", "b."];
const onSide = (side, values) => Object.fromEntries(Object.entries(values).map(([name, x]) => [side + name, x]));
export const DEFAULTS = { ...GO, compare: false, editing: A, ...onSide(B, GO) };

const RATES = [
  0.001, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.1, 0.15, 0.2, 0.3, 0.5, 1,
];
const HIDDEN = [1, 2, 3, 5, 8, 10, 15, 20, 25, 30, 40, 55, 64, 80, 100, 128];
const ACTIVATORS = [
  ["tanh", "tanh"],
  ["sigmoid", "sigmoid"],
  ["lecun-tanh", "LeCun"],
  ["relu", "ReLU"],
];
const FAULTS = [
  ["order", "Order", "updates weights before the error has gone back through them"],
  ["slope", "Slope", "applies tanh twice for its slope"],
  ["shortcut", "Shortcut", "sends the error back without the output’s slope"],
];

function valuesOf(setting, side) {
  const values = Object.fromEntries(Object.keys(GO).map((name) => [name, setting.get(side + name)]));
  return { ...values, faults: [...values.faults].sort((x, y) => GO.faults.indexOf(x) - GO.faults.indexOf(y)) };
}

const shownValues = (setting) => (setting.get("compare") ? [A, B] : [A]).map((side) => valuesOf(setting, side));

function lessons(setting) {
  const open = ({ a, b }) => setting.set({ ...a, ...onSide(B, b ?? GO), compare: Boolean(b), editing: b ? B : A });
  const steps = LESSONS.map((lesson, at) => button([html("i", {}, String(at + 1)), lesson.title], () => open(lesson)));
  const sentence = html("p", { "aria-live": "polite" });
  follow(setting, () => {
    const current = LESSONS.findIndex(({ a, b }) => same(shownValues(setting), b ? [a, b] : [a]));
    steps.forEach((step, at) => (step.ariaPressed = at === current));
    const text =
      LESSONS[current]?.notice ?? "This is a setting of your own. Choose a step above to go back to the story.";
    if (sentence.textContent !== text) sentence.textContent = text;
  });
  return panel(
    "lessons",
    null,
    html("div.row", { role: "group", "aria-label": "Ready-made settings" }, steps),
    sentence,
  );
}

function controls(setting, readout) {
  const side = () => (setting.get("compare") && setting.get("editing") === B ? B : A);
  const edited = through(setting, {
    get: (name) => setting.get(side() + name),
    set: (changes) => setting.set(onSide(side(), changes)),
  });
  const sides = choices(setting, "editing", "Setting to edit", [
    [A, "Edit A"],
    [B, "Edit B"],
  ]);
  const compare = button("", () => {
    const starting = !setting.get("compare");
    setting.set({ compare: starting, editing: starting ? B : A, ...onSide(B, starting ? valuesOf(setting, A) : GO) });
  });
  const faults = FAULTS.map(([name, title, what]) =>
    member(edited, "faults", name, html("b", {}, title), " ", html("small", {}, what)),
  );
  const ends = { min: -2, max: 2, step: 0.1 };
  const element = panel(
    "settings",
    null,
    readout,
    html("div.row.sides", {}, sides, compare),
    choices(edited, "activator", "Activator", ACTIVATORS),
    html("fieldset", {}, html("legend.caption", {}, "The Go program’s faults"), faults),
    slider(edited, "rate", "Learning rate", RATES),
    rangeSlider(edited, "targets", "Targets", ends),
    rangeSlider(edited, "input_range", "Inputs", ends),
    slider(edited, "hidden", "Hidden units", HIDDEN),
    html(
      "div.pair",
      {},
      slider(edited, "epochs", "Epochs", wholeNumbers(1, 50)),
      slider(edited, "seed", "Seed", wholeNumbers(0, 20)),
    ),
  );
  follow(setting, () => {
    sides.hidden = !setting.get("compare");
    put(compare, sides.hidden ? "Compare with a second setting" : "Remove B");
    element.classList.toggle("side-b", side() === B);
    faults[1].classList.toggle("off", (faults[1].control.disabled = edited.get("activator") !== "tanh"));
  });
  return element;
}

export function build(setting) {
  const notice = new Notice(setting);
  const shown = results();
  const sides = new Result(setting, () => shownValues(setting)).shownIn(shown.cards, shown.charts, shown.readout);
  let trained = []; // { values, result } for each side, kept so that a change to one does not retrain the other

  const retrain = latest(notice, async (signal) => {
    shown.waiting(true);
    const train = async (values) =>
      trained.find((old) => same(old.values, values)) ?? { values, result: await ask("tanh", values, { signal }) };
    trained = await sides.from((asked) => Promise.all(asked.map(train))).finally(() => shown.waiting(false));
    shown.draw(trained);
  });
  follow(setting, retrain);

  async function code() {
    await retrain.settled;
    return (sides.value ?? []).flatMap(({ result }, at) => {
      const side = trained.length > 1 ? `, setting ${"AB"[at]}` : "";
      const note = "It trains on the validation rows too, and scores the test rows, so its figure differs.";
      return [
        { title: `Python${side}`, code: result.script },
        { title: `Command${side}`, note, code: result.command },
      ];
    });
  }

  const about =
    "With tanh, gophernet’s ancestor in Go never learned to read digits. Follow the six steps, or move any control: it retrains at once.";
  const element = html(
    "div",
    {},
    heading({ title: TITLE, about, setting, code }),
    notice.element,
    lessons(setting),
    html("div.bench", {}, controls(setting, shown.readout), shown.cards, shown.charts),
  );
  return { element };
}
