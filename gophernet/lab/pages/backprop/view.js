// Backpropagation, step by step. The server sends every equation with its numbers; this walks through them.

import { ask, latest } from "../shared/api.js";
import { chart } from "../shared/chart.js";
import { choices, slider } from "../shared/controls.js";
import { button, html, onResize, panel, put } from "../shared/dom.js";
import { rangeLabels } from "../shared/format.js";
import { heading } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { Result } from "../shared/result.js";
import { graph } from "./graph.js";
import { describe } from "./words.js";

export const TITLE = "Backpropagation";
export const SHORT_TITLE = "Backprop";
export const DEFAULTS = {
  weights: [0.5, -0.3, 0.2, 0.8, 0.7, -0.6, 0.1, -0.2, -0.4],
  sample: [1, 0.5, 1],
  activator: "sigmoid",
  rate: 1,
  step: 1,
};

const ACTIVATORS = [
  ["sigmoid", "sigmoid"],
  ["tanh", "tanh"],
  ["relu", "ReLU"],
];
const RATES = [0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 3, 5, 10, 30];

/** An equation's sides: its name, its formula, the formula in numbers, and its value. */
function sides({ left, formula, numbers, result, uses }) {
  const onlyCopies = formula === uses[0];
  return [
    html("b", {}, left),
    html("span", {}, `= ${formula}`),
    !onlyCopies && html("span.numbers", {}, `= ${numbers}`),
    html("b", {}, `= ${result}`),
  ];
}

const change = (walk) => rangeLabels([walk.loss, walk.next_loss], 4).join(" to ");

/** The update of the weight that moves furthest. */
function largestUpdate({ steps, updates }) {
  const size = ({ uses }) => Math.abs(steps.find((step) => step.node === uses[0]).value);
  return updates.reduce((largest, update) => (size(update) > size(largest) ? update : largest));
}

function updatePanel(setting, result, takeStep) {
  const [outlook, list] = [html("p", { "aria-live": "polite" }), html("ol")];
  const curve = chart("Loss E", { unit: "step" });
  const numbers = html("div.outcome", {}, outlook, curve.element, list);
  result.shownIn(numbers);
  const element = panel(
    "update",
    "Update the weights",
    html("p.hint", {}, "Each weight moves against its gradient, times the rate."),
    slider(setting, "rate", "Learning rate", RATES),
    html(
      "div.row",
      {},
      button("Take the step", takeStep, { class: "primary" }),
      button("Start over", () => setting.read("")),
    ),
    numbers,
  );
  function draw(walk, losses) {
    const { loss, next_loss: next } = walk;
    const effect = next < loss ? "lowers" : next > loss ? "overshoots, and raises" : "leaves";
    put(outlook, `The next step ${effect} the loss: `, html("b", {}, change(walk)));
    put(
      list,
      walk.updates.map((update) => html("li", {}, sides(update))),
    );
    curve.draw([[...losses, result.value?.loss].map((value, at) => [at, value])], 5);
  }
  return { element, draw };
}

export function build(setting) {
  const notice = new Notice(setting);
  const result = new Result(setting, () => ({ ...setting.values, step: undefined }));
  let walk; // the server's last answer, which may be out of date
  let stepping = Promise.resolve();
  let losses = []; // before each update since the last edit
  let updated = null; // the weights that the last update gave, to tell it from an edit

  const position = () => Math.max(1, Math.min(Math.round(setting.get("step")), walk.steps.length + 1));
  const goTo = (step) => setting.set({ step });
  const walkTo = (step) => {
    goTo(step);
    refresh.settled.then(picture.revealCurrent);
  };
  const picture = graph(setting);
  const [phase, equation, meaning] = [html("span.phase"), html("p.equation"), html("p.hint")];
  const explained = html("div", { "aria-live": "polite" }, equation, meaning);
  const back = button("← Back", () => walkTo(position() - 1), { disabled: true });
  const next = button("Next →", () => (position() <= walk.steps.length ? walkTo(position() + 1) : takeStep()), {
    class: "primary",
    disabled: true,
  });
  const lists = [html("ol"), html("ol")];
  const now = panel("now", null, html("div.moves", {}, phase, back, next), explained, picture.complaint);
  const update = updatePanel(setting, result, takeStep);
  result.shownIn(picture.element, explained, ...lists);
  onResize(now, () => {
    element.style.setProperty("--covered", `${now.offsetHeight}px`);
    picture.revealFocused();
  });

  /** Each press waits for the gradients of the weights on the page. Without them, it only asks again. */
  function takeStep() {
    stepping = stepping.then(async () => {
      await refresh.settled;
      if (!result.value) return void refresh();
      losses.push(walk.loss);
      setting.set({ weights: (updated = walk.next_weights) });
    });
  }

  function draw() {
    const [at, { steps }] = [position() - 1, walk];
    const step = steps[at]; // none at the end, where the weights are updated
    picture.draw(steps, at);
    element.classList.toggle("going-back", Boolean(step?.backward));
    put(
      phase,
      html("b", {}, step ? (step.backward ? "Backward" : "Forward") : "Update"),
      ` ${at + 1} of ${steps.length + 1}`,
    );
    put(equation, sides(step ?? largestUpdate(walk)));
    const updating = `This weight moves most, and the other eight follow the same rule. That takes E from ${change(walk)}.`;
    put(meaning, step ? describe(step) : updating);
    back.disabled = at === 0;
    next.disabled = false;
    next.textContent = step ? "Next →" : "Take the step";
    const focused = lists.some((list) => list.contains(document.activeElement));
    const line = (each, index) =>
      html(
        "li",
        {},
        button(sides(each), () => goTo(index + 1), {
          class: index > at ? "ahead" : null,
          "aria-current": index === at && "step",
        }),
      );
    lists.forEach((list, backward) =>
      put(
        list,
        steps.map((each, index) => each.backward === Boolean(backward) && line(each, index)),
      ),
    );
    if (focused) element.querySelector("[aria-current]").focus();
    update.draw(walk, losses);
  }

  const refresh = latest(notice, async (signal) => {
    walk = result.value ?? (await result.from((asked) => ask("backprop", asked, { signal })));
    draw();
  });
  setting.watch((changes) => {
    if ("sample" in changes || "activator" in changes || (changes.weights ?? updated) !== updated) losses = [];
    if (walk && !result.value) draw();
    refresh();
  });
  refresh();

  const code = () => refresh.settled.then(() => [{ title: "Python", code: result.value?.script }]);
  const about =
    "One sample goes forward through a tiny network, and its error comes back. Press Next, and edit any number in a box.";
  const element = html(
    "div",
    {},
    heading({ title: "Backpropagation, step by step", about, setting, code }),
    notice.element,
    html(
      "div.walk",
      {},
      panel(
        "graph",
        null,
        html(
          "div.row.spread",
          {},
          picture.key,
          html(
            "div.row",
            {},
            html("span.hint", {}, "Hidden activator"),
            choices(setting, "activator", "Hidden activator", ACTIVATORS),
          ),
        ),
        picture.element,
      ),
      now,
    ),
    html(
      "div.workings",
      {},
      panel("forward", "Forward: the values", lists[0]),
      panel("backward", "Backward: the gradients", lists[1]),
      update.element,
    ),
  );
  return { element };
}
