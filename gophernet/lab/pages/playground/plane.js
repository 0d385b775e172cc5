// The large picture: the points over what the network, or one unit of it, says at each place.

import { CLASS_COLOURS, SIGNED, bytesOf, paint, ramp, signedKey } from "../shared/colours.js";
import { freshContext, html, onResize, put } from "../shared/dom.js";
import { figure, inGroups } from "../shared/format.js";
import { same } from "../shared/setting.js";
import { drawPoints, mark } from "./marks.js";

// Pale, so that the points stand out. The colour sets in quickly, so that the boundary shows as a white line.
const REGIONS = CLASS_COLOURS.map((colour) => ramp(colour, (lead) => 0.42 * Math.sqrt(lead)));
const SPACING = 0.09; // between the points of one stroke
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function messageFor({ points }) {
  return points.length ? "" : "Click or drag here to place points. Choose another mark below for the next class.";
}

export function plane(setting, brush) {
  const backdrop = html("canvas", { "aria-hidden": "true" });
  const canvas = html("canvas", { role: "img" });
  const message = html("p.message", { role: "status" });
  const [title, key] = [html("h2"), html("div.row.legend")];
  const axes = [html("div.axis.across"), html("div.axis.up")];
  const drawing = () => setting.get("set") === "own";
  let frame, unit, lastDab;
  let cursor = [0, 0];

  function paintBackdrop() {
    const { values, winners, leads } = frame.map;
    const classes = winners && bytesOf(winners);
    backdrop.classList.toggle("faint", Boolean(unit || values));
    if (unit) paint(backdrop, unit.bytes, unit.colours);
    else if (values) paint(backdrop, bytesOf(values), SIGNED);
    else paint(backdrop, bytesOf(leads), (at) => REGIONS[classes[at]]);
  }

  function label() {
    const named = drawing() ? inGroups(setting.get("axes"), 3) : []; // each a name, and the ends of its range
    axes.forEach((axis, at) => {
      const [name, low, high] = named[at] ?? ["xy"[at], -frame.reach, frame.reach];
      put(
        axis,
        html("span", {}, figure(Number(low), 3)),
        html("b", {}, name),
        html("span", {}, figure(Number(high), 3)),
      );
    });
    const names = drawing() ? setting.get("names") : [];
    const [target, low, high] = named[2] ?? [null, -1, 1];
    put(
      key,
      frame.classes
        ? names.slice(0, frame.classes).map((name, at) => html("span.key", {}, mark(at), name))
        : [target && html("span.key", {}, target), signedKey(figure(Number(low), 3), figure(Number(high), 3))],
      html("span.key", {}, mark(0, "#535e70"), "training"),
      html("span.key", {}, frame.classes ? mark(0, "#535e70", true) : mark(3, "#535e70"), "validation"),
    );
    title.textContent = unit?.name ?? (frame.classes ? "Decision boundary" : "Predicted value");
    canvas.ariaLabel = drawing()
      ? "Your points. Arrow keys move, and Enter uses the brush."
      : `${title.textContent}, and the points`;
  }

  function paintPoints() {
    if (!frame) return;
    const [context, size] = [freshContext(canvas), canvas.clientWidth];
    drawPoints(context, frame.points, { size, reach: frame.reach, radius: size / 105, regression: !frame.classes });
    if (canvas.matches(":focus-visible")) {
      const [x, y] = [cursor[0], -cursor[1]].map((at) => ((1 + at / frame.reach) * size) / 2);
      Object.assign(context, { strokeStyle: "#1c2430", lineWidth: 2 });
      context.strokeRect(x - 8, y - 8, 16, 16);
    }
  }

  function draw(next) {
    const moved = !(frame?.classes === next.classes && same(frame.points, next.points));
    frame = next;
    if (moved) paintPoints();
    paintBackdrop();
    label();
    const words = messageFor(frame);
    if (message.textContent !== words) message.textContent = words;
    if (drawing()) canvas.tabIndex = 0;
    else canvas.removeAttribute("tabindex");
  }

  function stroke(event) {
    if (!(drawing() && frame && event.buttons === 1)) return;
    const [x, y] = [event.offsetX, canvas.clientHeight - event.offsetY].map(
      (at) => ((2 * at) / canvas.clientWidth - 1) * frame.reach,
    );
    const fresh = event.type === "pointerdown" || (lastDab && Math.hypot(x - lastDab[0], y - lastDab[1]) > SPACING);
    if (fresh && Math.max(Math.abs(x), Math.abs(y)) < frame.reach) brush.dab(...(lastDab = [x, y]));
  }

  canvas.onpointerdown = canvas.onpointermove = stroke;
  canvas.onfocus = canvas.onblur = paintPoints;
  canvas.onkeydown = (event) => {
    if (ARROWS[event.key])
      cursor = cursor.map((at, axis) => Math.max(-1.5, Math.min(at + 0.1 * ARROWS[event.key][axis], 1.5)));
    else if (["Enter", " "].includes(event.key)) brush.dab(...cursor);
    else return;
    event.preventDefault();
    paintPoints();
  };
  onResize(canvas, paintPoints);

  return {
    element: html(
      "div.plane",
      {},
      html("div.row.spread", {}, title, key),
      axes,
      html("div.square", {}, backdrop, canvas, message),
    ),
    draw,
    /** Shows one unit's { name, bytes, colours }, or with null the network's answer again. */
    showUnit(next) {
      if (!unit && !next) return;
      unit = next;
      draw(frame);
    },
  };
}
