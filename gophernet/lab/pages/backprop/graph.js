// The tiny network as boxes and arrows. It runs to the right, or on a narrow screen downward.

import { html, onResize, put, svg } from "../shared/dom.js";
import { figure, rangeLabels, readNumber } from "../shared/format.js";

// Each box's column, and its place across the flow in percent.
const PLACES = {
  "x₁": [0, 25],
  "x₂": [0, 75],
  "w₁": [1, 12],
  "w₂": [1, 37],
  "w₃": [1, 63],
  "w₄": [1, 88],
  "b₁": [2, 12],
  "z₁": [2, 37],
  "z₂": [2, 63],
  "b₂": [2, 88],
  "h₁": [3, 37],
  "h₂": [3, 63],
  "w₅": [4, 37],
  "w₆": [4, 63],
  "z₃": [5, 50],
  "b₃": [5, 88],
  o: [6, 50],
  E: [7, 50],
  t: [7, 88],
};
const COLUMNS = 8;
// Each route leads into its last box. A value passes through the weight that multiplies it.
const ROUTES = [
  "x₁ w₁ z₁",
  "x₂ w₂ z₁",
  "b₁ z₁",
  "x₁ w₃ z₂",
  "x₂ w₄ z₂",
  "b₂ z₂",
  "z₁ h₁",
  "z₂ h₂",
  "h₁ w₅ z₃",
  "h₂ w₆ z₃",
  "b₃ z₃",
  "z₃ o",
  "o E",
  "t E",
].map((route) => route.split(" "));
// The boxes that can be edited, in the order of the setting's lists.
const GIVEN = { weights: ["w₁", "w₂", "w₃", "w₄", "w₅", "w₆", "b₁", "b₂", "b₃"], sample: ["x₁", "x₂", "t"] };
const ROLES = { x: "input", t: "target", o: "output", E: "loss" };
// The links that the error crosses to reach each sum.
const WAY_BACK = { "z₃": "z₃ o E", "z₁": "z₁ h₁ w₅ z₃", "z₂": "z₂ h₂ w₆ z₃" };
const UPDATE = { node: "E", backward: true, uses: GIVEN.weights };
const LARGEST = 1000;

/** It counts as it is typed. While it holds no number that will do, its value is the one from before the typing. */
function numberBox(setting, list, name, complaint) {
  const at = GIVEN[list].indexOf(name);
  const input = html("input", { type: "text", autocomplete: "off", spellcheck: "false", "aria-label": name });
  const held = () => setting.get(list)[at] ?? NaN; // a link may be cut short
  let before, shown;

  function show() {
    before = shown = held();
    [input.value] = rangeLabels([shown], 4);
    input.ariaInvalid = false;
  }
  function change(value) {
    shown = value;
    if (value !== held()) setting.set({ [list]: setting.get(list).with(at, value) });
  }
  input.oninput = () => {
    let { value, problem } = readNumber(input.value);
    if (Math.abs(value) > LARGEST) problem = `Write a number from ${figure(-LARGEST)} to ${LARGEST}.`;
    change(problem ? before : value);
    input.ariaInvalid = Boolean(problem);
    put(complaint, problem && `${name} stays at ${rangeLabels([before], 4)}. ${problem}`);
  };
  input.onblur = show;
  input.onkeydown = (event) => {
    const step = { ArrowUp: 0.1, ArrowDown: -0.1 }[event.key];
    if (!step) return;
    event.preventDefault();
    change(Number((held() + step).toFixed(6)));
    show();
  };
  setting.watch(() => Object.is(held(), shown) || show());
  show();
  return input;
}

function box(setting, name, complaint) {
  const list = Object.keys(GIVEN).find((each) => GIVEN[each].includes(name));
  const value = list ? numberBox(setting, list, name, complaint) : html("span.value");
  const gradient = html("span.gradient");
  const [column, across] = PLACES[name];
  const style = { "--along": (column + 0.5) / COLUMNS, "--across": across / 100 };
  const title = html("b", {}, name, ROLES[name[0]] && html("small", {}, ` ${ROLES[name[0]]}`));
  return {
    element: html(`div.node.${list ?? "computed"}`, { style }, title, value, gradient),
    value,
    gradient,
    computed: !list,
  };
}

/** Whether the link between two boxes carries this step's value, or its gradient. */
function isActive({ node, backward }, route, from, to) {
  if (!backward) return route.at(-1) === node;
  return WAY_BACK[node] ? WAY_BACK[node].includes(`${from} ${to}`) : from === node;
}

/** A step's result, to fit a box. */
function inBrief({ result }) {
  const { value } = readNumber(result);
  return Math.abs(value) < 1 && figure(Math.abs(value)) === "1" ? `≈ ${figure(value)}` : result;
}

export function graph(setting) {
  const complaint = html("p.complaint", { role: "status" });
  setting.watch(() => put(complaint));
  const boxes = Object.fromEntries(Object.keys(PLACES).map((name) => [name, box(setting, name, complaint)]));
  const links = svg("svg", { "aria-hidden": "true" });
  const element = html(
    "div.nodes",
    {},
    links,
    Object.values(boxes).map((each) => each.element),
  );
  let current;

  function drawLinks() {
    if (!current || !element.clientWidth) return;
    const centre = (name) => [boxes[name].element.offsetLeft, boxes[name].element.offsetTop];
    put(
      links,
      ROUTES.map((route) =>
        route.slice(1).map((to, at) => {
          const active = isActive(current, route, route[at], to);
          const ends = [centre(route[at]), centre(to)];
          const [[x1, y1], [x2, y2]] = active && current.backward ? ends.reverse() : ends;
          const turn = `translate(${(x1 + x2) / 2} ${(y1 + y2) / 2}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
          return svg(
            "g",
            { class: active ? "active" : null },
            svg("line", { x1, y1, x2, y2 }),
            svg("path", { d: "M-4-4.5L5 0L-4 4.5Z", transform: turn }),
          );
        }),
      ),
    );
  }

  /** Shows what is known after step `at`. */
  function draw(steps, at) {
    current = steps[at] ?? UPDATE;
    const used = current.uses.map((name) => steps.find((step) => step.left === name)?.node ?? name);
    for (const [name, { element: node, value, gradient, computed }] of Object.entries(boxes)) {
      const [forward, backward] = [false, true].map((way) =>
        steps.slice(0, at + 1).find((step) => step.node === name && step.backward === way),
      );
      if (computed) value.textContent = forward ? inBrief(forward) : "?";
      gradient.textContent = backward ? figure(backward.value, 3) : "";
      node.classList.toggle("current", name === current.node);
      node.classList.toggle("used", used.includes(name));
      node.classList.toggle("unknown", computed && !forward);
    }
    drawLinks();
  }

  onResize(element, drawLinks);
  const key = html(
    "div.row.node-key",
    {},
    [
      ["sample", "sample"],
      ["weights", "weight or bias"],
      ["computed", "computed"],
      ["gradient", "gradient of E"],
    ].map(([kind, words]) => html("span.key", {}, html(`i.${kind}`), words)),
  );
  const reveal = (node) => node?.scrollIntoView({ block: "nearest" });
  const revealFocused = () => reveal(element.querySelector(".node:focus-within"));
  element.addEventListener("focusin", revealFocused);
  return { element, key, complaint, draw, revealFocused, revealCurrent: () => reveal(boxes[current.node].element) };
}
