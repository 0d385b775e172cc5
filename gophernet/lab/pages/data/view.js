// Your data: drop in a table, see what was understood, and train a run on it.

import { ask, latest, upload } from "../shared/api.js";
import { fileDrop, menu, slider, textBox, wholeNumbers } from "../shared/controls.js";
import { button, html, panel, put } from "../shared/dom.js";
import { readNumber } from "../shared/format.js";
import { heading } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { Result } from "../shared/result.js";
import { follow } from "../shared/setting.js";
import { preview } from "./preview.js";
import { trainer } from "./trainer.js";

export const TITLE = "Your data";
export const SHORT_TITLE = "Data";
// An empty text, or 0, leaves the choice to the library.
const READING = {
  target: "",
  task: "",
  ignore: [],
  header: "",
  header_line: "",
  decimal: "",
  dates: "",
  encoding: "",
  sheet: "",
  categorical: "",
  numeric: "",
  text: "",
  missing: "",
  group: "",
  latest: "",
};
const RECIPE = { preset: "", hidden: 0, epochs: 0, rate: 0, seed: 0 };
export const DEFAULTS = { data: "", ...READING, ...RECIPE };

const GUESS = ["", "Automatic"];
const PRESETS = [
  GUESS,
  ["table", "table: for tables"],
  ["cnn", "cnn: convolutions, for pictures"],
  ["mlp", "mlp: one wide layer"],
  ["default", "default: small, with sigmoids"],
  ["classic", "classic: as the Go programs"],
];

function request(setting) {
  const chosen = (names) =>
    Object.fromEntries(
      Object.keys(names)
        .filter((name) => setting.get(name))
        .map((name) => [name, setting.get(name)]),
    );
  const reading = chosen(READING);
  if (reading.header) reading.header = reading.header === "yes";
  for (const kind of ["categorical", "numeric", "text"]) reading[kind] &&= reading[kind].split(/\s*,\s*/);
  reading.missing &&= reading.missing.split(/\s*;\s*|,\s+/); // -200,0 is one value
  reading.header_line &&= readNumber(reading.header_line).value ?? reading.header_line; // the server refuses what is no number
  return { data: setting.get("data"), reading, recipe: chosen(RECIPE) };
}

function readingOptions(setting) {
  return html(
    "details",
    {},
    html("summary", {}, "Options for reading the file"),
    html(
      "div.fields",
      {},
      menu(setting, "header", "Header", [GUESS, ["yes", "The first row"], ["no", "None"]]),
      textBox(setting, "header_line", "Header line", { placeholder: "from 1", inputmode: "numeric" }),
      menu(setting, "decimal", "Decimal", [GUESS, [".", "Point: 1.5"], [",", "Comma: 1,5"]]),
      menu(setting, "dates", "Dates", [GUESS, ["day-first", "day-first"], ["month-first", "month-first"]]),
      textBox(setting, "encoding", "Encoding", { placeholder: "as in cp1251" }),
      textBox(setting, "missing", "Missing", { placeholder: "as in -200; unknown" }),
      textBox(setting, "categorical", "Categorical", { placeholder: "columns of categories" }),
      textBox(setting, "numeric", "Numeric", { placeholder: "columns of numbers" }),
      textBox(setting, "text", "Text", { placeholder: "columns of free text" }),
    ),
  );
}

function recipeOptions(setting) {
  const automatic = (value) => (value ? String(value) : "automatic");
  return html(
    "details",
    {},
    html("summary", {}, "Options for training"),
    html(
      "div.fields",
      {},
      menu(setting, "preset", "Preset", PRESETS),
      slider(setting, "hidden", "Hidden", [0, 4, 8, 16, 32, 64, 128, 256, 512, 1024], automatic),
      slider(setting, "epochs", "Epochs", [0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000], automatic),
      slider(setting, "rate", "Rate", [0, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1], automatic),
      slider(setting, "seed", "Seed", wholeNumbers(0, 20)),
    ),
  );
}

export function build(setting) {
  const notice = new Notice(setting);
  const table = preview(setting);
  const training = trainer(setting, notice, () => request(setting));
  const reading = new Result(setting, () => request(setting)).shownIn(table.findings);
  const status = html("p.hint", { role: "status" });
  const plan = html("p.hint");
  const options = readingOptions(setting);
  const check = panel("check", "2. Check what was understood", table.element);
  const train = panel("train", "3. Train", plan, recipeOptions(setting), training.element);
  let file, shownData;

  function show(understood) {
    put(status, understood && ["Using ", html("b", {}, understood.name)]);
    const how = understood?.preset ? `with the preset “${understood.preset}”` : "on most of the rows";
    plan.textContent = `A model is trained ${how}, tested on rows that it has not seen, and saved as a run.`;
    table.draw(understood);
    training.allow(Boolean(understood?.lines));
    shownData = setting.get("data");
    // Bring into sight a control that a message advises.
    const said = [understood?.read_error, understood?.lines].join();
    options.open ||= [...options.querySelectorAll(".caption")].some((label) => said.includes(`“${label.textContent}`));
    // After a change of header, an unticked column may no longer be there to tick again.
    const present = setting.get("ignore").filter((name) => understood?.columns.includes(name));
    if (understood?.read_error?.includes("“Ignore”") && present.length < setting.get("ignore").length) {
      setting.set({ ignore: present });
    }
  }

  const understand = latest(notice, async (signal) => {
    options.hidden = !setting.get("data");
    if (options.hidden) return show(null);
    if (shownData !== setting.get("data")) table.draw(null);
    status.textContent = "Reading…";
    training.allow(true); // a click on Train may be what ends the typing of an option
    try {
      await reading.from((asked) => ask("data/understand", asked, { signal }));
    } catch (error) {
      if (!signal.aborted) show(null);
      throw error;
    }
    if (reading.value) show(reading.value); // or else the setting has moved on, and is read next
  });
  follow(setting, understand);

  const use = (data) => setting.set({ ...DEFAULTS, data });

  const send = latest(notice, async (signal) => {
    status.textContent = `Sending ${file.name}…`;
    use(await upload(file, signal).finally(() => put(status)));
  });
  const choose = panel(
    "choose",
    "1. Choose a table",
    fileDrop(
      (dropped) => {
        file = dropped;
        send();
      },
      "Drop or choose a file",
      "CSV, Excel and more, up to 100 MB. It stays on this machine.",
    ),
    html(
      "div.row",
      {},
      html("span.hint", {}, "Or try"),
      button("fishing", () => use("fishing")),
      button("digits", () => use("digits")),
    ),
    status,
    options,
  );

  async function code() {
    await understand.settled;
    const note = "Run it in the folder that holds the file.";
    return [
      { title: "Python", note, code: reading.value?.script },
      { title: "Command", code: reading.value?.command },
    ];
  }

  const about =
    "Train a network on a table of your own. One row is one example, and one column, the target, is what to predict.";
  return {
    element: html(
      "div",
      {},
      heading({ title: TITLE, about, setting, code }),
      notice.element,
      html("div.steps", {}, choose, check, train),
    ),
  };
}
