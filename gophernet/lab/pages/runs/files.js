// Answers for a file: a table or some pictures go in, and a CSV file comes out.

import { ask, latest, upload } from "../shared/api.js";
import { fileDrop, menu, textBox } from "../shared/controls.js";
import { button, html, put } from "../shared/dom.js";
import { count, percent } from "../shared/format.js";
import { Notice } from "../shared/notice.js";
import { Result } from "../shared/result.js";
import { Setting } from "../shared/setting.js";
import { bars } from "./answer.js";

const MOST_FILES = 1000;
const MOST_CLASSES = 12;

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function tallyOf({ tally, count: total }) {
  if (typeof tally[0][1] === "string") return html("p", {}, tally.map((pair) => pair.join(" ")).join(" · "));
  const shown = tally.slice(0, MOST_CLASSES);
  const rest = total - shown.reduce((sum, [, rows]) => sum + rows, 0);
  const all = [...shown, ...(rest ? [["(the others)", rest]] : [])];
  return bars(all.map(([label, rows]) => [label, rows / total, String(rows)]));
}

function tableOf([titles, ...rows]) {
  const cell = (value) => html("td", {}, typeof value === "number" ? percent(value) : value);
  const head = html("tr", {}, titles.map((title) => html("th", {}, title)));
  const body = rows.map((row) => html("tr", {}, row.map(cell)));
  return html("div.scroller", { tabindex: 0 }, html("table", {}, head, body));
}

function thumbnail({ name, jpeg, answers }) {
  const chances = answers.flatMap(([, chance]) => (chance === null ? [] : percent(chance, 0)));
  return html(
    "figure",
    {},
    html("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" }),
    html("b", {}, answers.map(([prediction]) => prediction).join(" ")),
    html("small", {}, chances.join(" ")),
    html("small.hint", {}, name),
  );
}

function shown(names, answered) {
  const { csv, notes, pictures, rows, answered: files } = answered;
  const one = names.length === 1;
  const saved = one ? `${names[0].replace(/\.[^.]*$/, "")}-answers.csv` : "answers.csv";
  const [first, all] = pictures.length ? [pictures.length, files] : [rows.length - 1, answered.count];
  return [
    html(
      "div.row.spread",
      {},
      html("b", {}, `${answered.total} for ${one ? names[0] : count(files, "file")}`),
      button("Download all as CSV", () => download(saved, csv), { class: "primary download" }),
    ),
    tallyOf(answered),
    notes.length > 0 && html("ul.notes", { tabindex: 0 }, notes.map((note) => html("li", {}, note))),
    pictures.length ? html("div.thumbnails", {}, pictures.map(thumbnail)) : tableOf(rows),
    first < all && html("p.hint", {}, `These are the first ${first}. The download has them all.`),
  ];
}

/** The part of the page for one run. It is thrown away with its answers when another run is chosen. */
export function fileAnswers(run) {
  const setting = new Setting("file", { drops: 0, sheet: "", encoding: "" });
  const [notice, options, output] = [new Notice(setting), html("div.fields"), html("div.answered", { role: "status" })];
  const result = new Result(setting, () => setting.values);
  const encoding = textBox(setting, "encoding", "Encoding", { placeholder: "as in cp1251" });
  let files = [];

  async function answers({ sheet, encoding }, signal) {
    const names = files.map((file) => file.name);
    const say = (words) => put(output, html("p.hint", {}, words));
    if (names.length > MOST_FILES) return { fault: `The lab takes ${MOST_FILES} files. The command line takes more.` };
    const keys = [];
    for (const file of files) {
      say(`Reading ${file.name}…`);
      keys.push(
        await upload(file, signal).catch((error) => {
          throw error.status === 413 ? new Error(`${file.name} is too large. ${error.message}`) : error;
        }),
      );
    }
    const onProgress = ({ done }) => say(`Answered ${done} of ${count(names.length, "file")}…`);
    const request = { run: run.id, files: names.map((name, at) => [name, keys[at]]), sheet, encoding };
    return { names, ...(await ask("runs/files", request, { signal, onProgress })) };
  }

  const refresh = latest(notice, async (signal) => {
    try {
      if (files.length) await result.from((asked) => answers(asked, signal));
    } finally {
      put(output);
    }
    if (!result.value) return;
    const { names, sheets = [], fault, notes = [] } = result.value;
    const choices = [["", fault ? "(choose one)" : "(the one with a table)"], ...sheets.map((name) => [name, name])];
    if (sheets.length > 1 && !options.querySelector("select")) options.append(menu(setting, "sheet", "Sheet", choices));
    if (!encoding.parentElement && /encoding/i.test([fault, ...notes])) options.append(encoding);
    put(output, fault ? html("p.notice", {}, fault) : shown(names, result.value));
  });
  setting.watch(() => {
    put(output);
    notice.clear();
    refresh();
  });

  function take(chosen) {
    files = chosen;
    put(options);
    setting.set({ drops: setting.get("drops") + 1, sheet: "", encoding: "" });
  }

  const hint = run.takes.includes("a table") && `A table needs these columns: ${run.columns}`;
  const drop = fileDrop(take, `Drop in ${run.takes.join(" or ")}`, hint, null, { multiple: true });
  const title = html("h3", {}, "Answers for a file");
  const element = html("section.files", {}, title, drop, options, notice.element, output);
  return { element, result, close: () => take([]) };
}
