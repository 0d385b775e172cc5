// Controls. Each shows one value of a setting, follows it, and changes it.

import { html } from "./dom.js";
import { figure, span } from "./format.js";
import { follow } from "./setting.js";

let groups = 0;

function caption(label, ...more) {
  return html("span.caption", {}, html("span", {}, label), more);
}

/** A slider over a rising list of `stops`. A value between them, from an address, is shown as it is. */
export function slider(setting, name, label, stops, format = figure) {
  const shown = html("b", { "aria-hidden": "true" });
  const input = html("input", { type: "range", max: stops.length - 1, "aria-label": label });
  input.oninput = () => setting.set({ [name]: stops[input.value] });
  follow(setting, () => {
    const value = setting.get(name);
    input.value = Math.max(
      stops.findLastIndex((stop) => stop <= value),
      0,
    );
    input.style.setProperty("--to", input.value / input.max);
    shown.textContent = input.ariaValueText = format(value);
  });
  return html("label.control", {}, caption(label, shown), input);
}

/** Two handles on one track, for a low and a higher number. */
export function rangeSlider(setting, name, label, { min, max, step }) {
  const shown = html("b");
  const ends = ["low", "high"].map((end) =>
    html("input", { type: "range", min, max, step, "aria-label": `${label}, ${end}` }),
  );
  const track = html("span.two-handles", {}, ends);
  ends.forEach((input, moved) => {
    input.oninput = () => {
      const pair = ends.map((end) => end.valueAsNumber);
      if (pair[0] >= pair[1]) pair[moved] = Number((pair[1 - moved] + (moved ? step : -step)).toFixed(6));
      setting.set({ [name]: pair });
    };
  });
  follow(setting, () => {
    ends.forEach((input, at) => {
      input.value = setting.get(name)[at];
      track.style.setProperty(at ? "--to" : "--from", (input.value - min) / (max - min));
    });
    shown.textContent = span(setting.get(name));
  });
  return html("div.control", {}, caption(label, shown), track);
}

/** A menu of `options`, which are pairs of a value and its label. */
export function menu(setting, name, label, options) {
  const select = html(
    "select",
    { "aria-label": label },
    options.map(([value, text]) => html("option", { value }, text)),
  );
  select.onchange = () => setting.set({ [name]: options[select.selectedIndex][0] });
  follow(setting, () => {
    if (select.value !== String(setting.get(name))) select.value = setting.get(name);
  });
  return html("label.control", {}, caption(label), select);
}

/** As `menu`, with every option in sight. */
export function choices(setting, name, label, options, style = "segments") {
  const group = `group-${groups++}`;
  const inputs = options.map(([value]) =>
    html("input", { type: "radio", name: group, onchange: () => setting.set({ [name]: value }) }),
  );
  follow(setting, () => inputs.forEach((input, at) => (input.checked = options[at][0] === setting.get(name))));
  const labels = options.map(([, text], at) => html("label", {}, inputs[at], text));
  return html(`div.choices.${style}`, { role: "radiogroup", "aria-label": label }, labels);
}

/** A box that puts `item` into a list, or takes it out. */
export function member(setting, name, item, ...label) {
  const input = html("input", { type: "checkbox" });
  input.onchange = () => setting.set({ [name]: toggled(setting.get(name), item) });
  follow(setting, () => (input.checked = setting.get(name).includes(item)));
  return html("label.tick", {}, input, html("span", {}, label));
}

export function toggled(list, item) {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

/** A line of text, which counts once it is left or entered. */
export function textBox(setting, name, label, attributes = {}) {
  const input = html("input", {
    type: "text",
    ...attributes,
    onchange: () => setting.set({ [name]: input.value.trim() }),
  });
  follow(setting, () => {
    if (document.activeElement !== input) input.value = setting.get(name);
  });
  return html("label.control", {}, caption(label), input);
}

/** A place to drop a file on, or to press for choosing one. With `multiple`, `onFile` is given a list of files. */
export function fileDrop(onFile, label, hint, accept, { multiple = false } = {}) {
  const input = html("input", { type: "file", accept, multiple });
  const take = (files) => files.length && onFile(multiple ? [...files] : files[0]);
  const zone = html("label.drop", {}, input, html("b", {}, label), hint && html("small", {}, hint));
  input.onchange = () => {
    take(input.files);
    input.value = ""; // so that the same file, once mended, can be chosen again
  };
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("over");
    take(dataTransfer.files);
  };
  return zone;
}

export function wholeNumbers(first, last) {
  return Array.from({ length: last - first + 1 }, (_, at) => first + at);
}
