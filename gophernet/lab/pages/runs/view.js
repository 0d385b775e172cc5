// Saved runs: choose one, and put a question to it.

import { ask, latest, reportAddress } from "../shared/api.js";
import { html, panel, put } from "../shared/dom.js";
import { heading } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { Result } from "../shared/result.js";
import { scoreCard } from "../shared/score.js";
import { answerOf } from "./answer.js";
import { fileAnswers } from "./files.js";
import { form } from "./form.js";
import { pad } from "./pad.js";

export const TITLE = "Saved runs";
export const SHORT_TITLE = "Runs";
export const DEFAULTS = { run: "", cells: [] };
export const privateNames = () => ["cells"]; // the form starts with cells of the training file

function listItem(run, setting) {
  const when = new Date(1000 * run.saved).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const onclick = () => setting.set({ run: run.id, cells: [] });
  return html(
    "li",
    {},
    html(
      "button",
      { type: "button", "data-run": run.id, onclick },
      html("b", {}, run.title),
      html("span", {}, run.score),
      html("small", {}, run.outline),
      html("small", {}, when),
    ),
  );
}

function noRuns(folder) {
  return [
    html("h2", {}, "No runs yet"),
    html("p", {}, `A run is a trained network, saved in the folder “${folder}”. Train one in a few seconds:`),
    html(
      "div.row",
      {},
      html("a.button.primary", { href: "#data?data=digits" }, "Digits, to draw for"),
      html("a.button", { href: "#data?data=fishing" }, "Fishing, with a form"),
      html("a.button", { href: "#data" }, "A table of your own"),
    ),
  ];
}

export function build(setting) {
  const notice = new Notice(setting);
  const [list, trial, answer] = [html("ul"), panel("trial"), html("div.answer", { "aria-live": "polite" })];
  const shelf = panel("shelf", "Newest first", list);
  let run, fields, picture, files;
  const question = () => ({ run: setting.get("run"), ...(fields ? { cells: fields.cells() } : { picture }) });
  const result = new Result(setting, question).shownIn(answer);

  const listRuns = latest(notice, async (signal) => {
    const { folder, runs } = await ask("runs", null, { signal });
    put(
      list,
      runs.map((each) => listItem(each, setting)),
    );
    shelf.hidden = runs.length === 0;
    if (runs.length) setting.set({ run: setting.get("run") || runs[0].id });
    else put(trial, noRuns(folder));
  });

  function askAbout(content) {
    picture = content;
    result.mark();
    refresh();
  }

  function open() {
    fields = run.fields.length ? form(run.fields, setting) : null;
    files = fileAnswers(run);
    const report = html("a.button", { href: reportAddress(run), target: "_blank" }, "Open the report");
    const title = [html("h2", {}, run.title), html("p.hint", {}, `${run.name}-${run.id}: ${run.outline}`)];
    put(
      trial,
      html("div.row.spread", {}, html("div", {}, title), report),
      scoreCard(run),
      html("div.question", {}, fields?.element ?? pad(askAbout), put(answer)),
      files.element,
    );
  }

  const refresh = latest(notice, async (signal) => {
    const id = setting.get("run");
    if (!id) return;
    for (const item of list.querySelectorAll("button")) item.ariaCurrent = item.dataset.run === id ? "true" : null;
    if (!run) {
      const found = await ask("runs/form", { run: id }, { signal });
      if (id !== setting.get("run")) return;
      run = found;
      open();
    }
    fields?.show();
    const reply = await result.from(async (asked) => {
      if (!fields && !picture) return { hint: "The answer will appear here, with what the network sees." };
      return ask("runs/answer", asked, { signal }).catch((error) => {
        if (error.status || error.name === "AbortError") throw error;
        return { fault: error.message }; // about what was typed or drawn, so it belongs beside that
      });
    });
    if (id !== run?.id) return;
    const { answers, fault, hint } = reply;
    put(answer, answers ? answerOf(run, reply) : html(fault ? "p.notice" : "p.hint", {}, fault ?? hint));
  });
  setting.watch(() => {
    if (run && run.id !== setting.get("run")) {
      files.close();
      run = fields = picture = files = null;
      put(trial);
    }
    refresh();
  });

  async function code() {
    await refresh.settled;
    const note = fields ? null : "Put your own file’s name in place of picture.png.";
    const whole = files?.result.value;
    return [
      { title: "Python", note, code: result.value?.script },
      { title: "Command", code: result.value?.command },
      { title: "Python, for the file", code: whole?.script },
      { title: "Command, for the file", note: "It writes the same file as the download.", code: whole?.command },
    ];
  }

  const about = "Try any run, from here or from the command line: type, draw, or drop in a whole file.";
  const element = html(
    "div",
    {},
    heading({ title: TITLE, about, setting, code }),
    notice.element,
    html("div.library", {}, shelf, trial),
  );
  return { element, enter: listRuns };
}
