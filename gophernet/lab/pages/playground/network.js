// The network's diagram: a picture for each unit, a line for each weight, and buttons that change the layers.

import { CLASS_COLOURS, NEGATIVE, POSITIVE, SIGNED, bytesOf, paint, ramp, signedKey } from "../shared/colours.js";
import { menu, toggled } from "../shared/controls.js";
import { button, freshContext, html, onResize, panel, put, svg } from "../shared/dom.js";
import { count, fixed } from "../shared/format.js";
import { same } from "../shared/setting.js";
import { mark } from "./marks.js";

const FEATURES = { x: "x", y: "y", xx: "x²", yy: "y²", xy: "x·y", sinx: "sin 5x", siny: "sin 5y" };
const ACTIVATORS = [
  ["tanh", "tanh"],
  ["sigmoid", "Sigmoid"],
  ["relu", "ReLU"],
  ["gelu", "GELU"],
  ["none", "None (linear)"],
];
const [MAX_LAYERS, MAX_UNITS] = [6, 12];
// A class's probability fills the upper half of a unit's bytes.
const PROBABILITIES = CLASS_COLOURS.map((colour) => ramp(colour, (level) => Math.max(2 * level - 1, 0)));

function stepper(what, shown, value, [least, most], change) {
  const by = (step, sign, verb) =>
    button(sign, () => change(step), {
      "aria-label": `${verb} ${what}`,
      disabled: value + step < least || value + step > most,
    });
  return html("div.stepper", {}, html("span", {}, shown), by(-1, "−", "Remove"), by(1, "+", "Add"));
}

function weightKey() {
  const line = (stroke, dashes) =>
    svg(
      "svg",
      { width: 22, height: 8 },
      svg("path", { d: "M0 4H22", stroke, "stroke-width": 3, "stroke-dasharray": dashes }),
    );
  return [
    html("span.key", {}, "Weights", line(POSITIVE), "positive", line(NEGATIVE, "5 3"), "negative"),
    html("span.key", {}, "Units", signedKey("−", "+")),
  ];
}

/** `showUnit` is told which unit the user points at. */
export function network(setting, showUnit, showFormulas) {
  const wires = html("canvas.wires", { "aria-hidden": "true" });
  const [columns, depth, detail] = [html("div.layers"), html("div"), html("p.hint.detail")];
  const scroller = html("div.diagram", {}, html("div", {}, wires, columns));
  const cutOff = html("p.hint", { hidden: true }, "↔ Scroll sideways to see every layer and the output.");
  const picture = html("div.wiring", {}, cutOff, scroller);
  const features = Object.keys(FEATURES);
  let frame, asked, shape;
  let pointed, pinned; // the unit under the pointer, and the one that was pressed
  let units = []; // each layer's buttons

  function pointAt(unit) {
    pointed = unit;
    redraw();
  }

  function unitButton(layer, at, name, caption) {
    const unit = { layer, at, name };
    const press = () => {
      if (layer > 0) pinned = same(pinned, unit) ? null : unit;
      else if (!same(setting.get("features"), [features[at]])) {
        const chosen = toggled(setting.get("features"), features[at]);
        setting.set({ features: features.filter((feature) => chosen.includes(feature)) });
      }
      pointAt(null);
    };
    const events = { onpointerenter: () => pointAt(unit), onpointerleave: () => pointAt(null) };
    return button([html("canvas"), caption && html("span", {}, caption)], press, {
      class: "unit",
      "aria-label": name,
      ...events,
    });
  }

  function rebuild() {
    const { layers } = asked;
    const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;
    const outputs = frame.units
      .at(-1)
      .map((_, at) =>
        unitButton(
          layers.length + 1,
          at,
          frame.classes ? `Probability of class ${at + 1}` : "Output",
          frame.classes > 0 && mark(at),
        ),
      );
    units = [
      features.map((feature, at) => unitButton(0, at, `Input ${FEATURES[feature]}`, FEATURES[feature])),
      ...layers.map((size, layer) =>
        Array.from({ length: size }, (_, at) => unitButton(layer + 1, at, `Layer ${layer + 1}, unit ${at + 1}`)),
      ),
      outputs,
    ];
    const change = (edit) => (step) => setting.set({ layers: edit(setting.get("layers"), step).slice(0, MAX_LAYERS) });
    const resize = (layer) =>
      change((now, step) =>
        now.map((size, at) => (at === layer ? Math.min(Math.max(size + step, 1), MAX_UNITS) : size)),
      );
    const heads = [
      html("span", {}, "Inputs"),
      ...layers.map((size, layer) =>
        stepper(`a unit in layer ${layer + 1}`, count(size, "unit"), size, [1, MAX_UNITS], resize(layer)),
      ),
      html("span", {}, "Output"),
    ];
    put(
      columns,
      units.map((buttons, layer) => html("div.layer", {}, html("header", {}, heads[layer]), html("div", {}, buttons))),
    );
    const deepen = change((now, step) => (step > 0 ? [...now, now.at(-1) ?? 4] : now.slice(0, -1)));
    put(depth, stepper("a layer", count(layers.length, "hidden layer"), layers.length, [0, MAX_LAYERS], deepen));
    pointed = pinned = null;
    [...element.querySelectorAll("button")].find((each) => focused && each.ariaLabel === focused)?.focus();
  }

  function drawWires(chosen) {
    const [context, origin] = [freshContext(wires), wires.getBoundingClientRect()];
    const used = [asked.features.map((feature) => units[0][features.indexOf(feature)]), ...units.slice(1)];
    const boxes = used.map((layer) => layer.map((unit) => unit.getBoundingClientRect()));
    const chosenUnit = chosen && units[chosen.layer][chosen.at];
    context.translate(-origin.x, -origin.y);
    frame.weights.forEach((matrix, layer) =>
      matrix.forEach((row, to) =>
        row.forEach((weight, from) => {
          const [start, end] = [boxes[layer][from], boxes[layer + 1][to]];
          const [y1, y2, middle] = [start.y + start.height / 2, end.y + end.height / 2, (start.right + end.x) / 2];
          const size = Math.min(Math.abs(weight) / 3, 1);
          const inFocus = [used[layer][from], used[layer + 1][to]].includes(chosenUnit);
          context.globalAlpha = chosen ? (inFocus ? 0.95 : 0.06) : 0.12 + 0.75 * Math.sqrt(size);
          context.strokeStyle = weight < 0 ? NEGATIVE : POSITIVE;
          context.lineWidth = Math.max(4 * size, 1 / devicePixelRatio); // a hairline is by far the quickest to draw
          context.setLineDash(weight < 0 ? [7, 3] : []);
          context.beginPath();
          context.moveTo(start.right, y1);
          context.bezierCurveTo(middle, y1, middle, y2, end.x, y2);
          context.stroke();
        }),
      ),
    );
  }

  function redraw() {
    if (!frame) return;
    const chosen = pointed ?? pinned;
    const coloursOf = (layer, at) => (frame.classes && layer === units.length - 1 ? PROBABILITIES[at] : SIGNED);
    cutOff.hidden = scroller.scrollWidth <= scroller.clientWidth + 20; // which is only padding
    drawWires(chosen);
    units.forEach((buttons, layer) =>
      buttons.forEach((unit, at) => {
        paint(unit.firstChild, bytesOf(frame.units[layer][at]), coloursOf(layer, at));
        unit.classList.toggle("flat", Boolean(frame.diagnosis?.flat[layer - 1]?.[at]));
        unit.ariaPressed = layer ? pinned?.layer === layer && pinned.at === at : asked.features.includes(features[at]);
      }),
    );
    const incoming = chosen && frame.weights[chosen.layer - 1]?.[chosen.at];
    detail.textContent = incoming
      ? `Weights into it: ${incoming.map((weight) => fixed(weight, 2)).join(", ")}`
      : "Press a unit to enlarge it and read its weights, or an input to switch it on or off.";
    showUnit(
      chosen && {
        name: chosen.name,
        bytes: bytesOf(frame.units[chosen.layer][chosen.at]),
        colours: coloursOf(chosen.layer, chosen.at),
      },
    );
  }

  const element = panel(
    "network",
    null,
    html("div.row.spread", {}, html("h2", {}, "Network"), depth, menu(setting, "activator", "Activator", ACTIVATORS)),
    picture,
    html("div.row.spread", {}, weightKey(), button("Formulas", showFormulas)),
    detail,
  );
  for (const part of [wires, scroller]) onResize(part, redraw);

  function draw(nextFrame, nextAsked) {
    [frame, asked] = [nextFrame, nextAsked];
    if (!same(shape, [asked.layers, frame.classes])) rebuild();
    shape = [asked.layers, frame.classes];
    redraw();
  }
  return { element, picture, draw };
}
