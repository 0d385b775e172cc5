// Saved runs: choose one, and put a question to it.

import { ask, latest, reportAddress } from "../shared/api.js";
import { html, panel, put } from "../shared/dom.js";
import { heading } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { answerOf } from "./answer.js";
import { form } from "./form.js";
import { pad } from "./pad.js";

export const TITLE = "Saved runs";
export const SHORT_TITLE = "Runs";
export const DEFAULTS = { run: "", cells: [] };

function listItem(run, setting) {
  const when = new Date(1000 * run.saved).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const onclick = () => setting.set({ run: run.id, cells: [] });
  return html(
    "li",
    {},
    html(
      "button",
      { type: "button", "data-run": run.id, onclick },
      html("b", {}, run.name),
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
  let run, fields, picture, answered;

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
    refresh();
  }

  function open() {
    picture = answered = null;
    fields = run.fields.length ? form(run.fields, setting) : null;
    const report = html("a.button", { href: reportAddress(run), target: "_blank" }, "Open the report");
    put(
      trial,
      html(
        "div.row.spread",
        {},
        html(
          "div",
          {},
          html("h2", {}, `${run.name}-${run.id}`),
          html("p.hint", {}, [run.score, ...run.context].join(". "), "."),
        ),
        report,
      ),
      html("div.question", {}, fields?.element ?? pad(askAbout), answer),
    );
  }

  const refresh = latest(notice, async (signal) => {
    const id = setting.get("run");
    if (!id) return;
    for (const item of list.querySelectorAll("button")) item.ariaCurrent = item.dataset.run === id ? "true" : null;
    if (run?.id !== id) {
      run = null;
      put(trial);
      run = await ask("runs/form", { run: id }, { signal });
      open();
    }
    answered = null;
    fields?.show();
    if (!fields && !picture)
      return put(answer, html("p.hint", {}, "The answer will appear here, with what the network sees."));
    try {
      answered = await ask("runs/answer", fields ? { run: id, cells: fields.cells() } : { run: id, picture }, {
        signal,
      });
      put(answer, answerOf(run, answered));
    } catch (error) {
      if (error.status || error.name === "AbortError") throw error;
      put(answer, html("p.notice", {}, error.message)); // about what was typed or drawn, so it belongs beside that
    }
  });
  setting.watch(refresh);

  async function code() {
    await refresh.settled;
    const note = fields ? null : "Put your own file’s name in place of picture.png.";
    return [
      { title: "Python", note, code: answered?.script },
      { title: "Command", code: answered?.command },
    ];
  }

  const about = "Try any run, from here or from the command line. The answer follows as you type or draw.";
  const element = html(
    "div",
    {},
    heading({ title: TITLE, about, setting, code }),
    notice.element,
    html("div.library", {}, shelf, trial),
  );
  return { element, enter: listRuns };
}
