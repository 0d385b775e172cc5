// Two columns of a table as the playground's points.

import { ask, latest, upload } from "../shared/api.js";
import { fileDrop, menu } from "../shared/controls.js";
import { html, put } from "../shared/dom.js";
import { Setting, follow, same } from "../shared/setting.js";

export function tableControls(setting, notice) {
  const menus = html("div.columns");
  let file, key, chosen, axes;

  const load = latest(notice, async (signal) => {
    key ??= await upload(file, signal);
    const found = await ask("playground/columns", { upload: key, ...chosen?.values }, { signal });
    axes = found.axes.map(String);
    setting.set({ set: "own", own: found.points.flat(), regression: found.regression, axes, names: found.names });
    if (!chosen) {
      chosen = new Setting("", found.chosen);
      chosen.watch(load);
      const options = (names) => names.map((name) => [name, name]);
      put(
        menus,
        menu(chosen, "across", "Across (x)", options(found.numeric)),
        menu(chosen, "up", "Up (y)", options(found.numeric)),
        menu(chosen, "target", "Predict", options(found.columns)),
        html("p.hint"),
      );
    }
    menus.lastChild.textContent = found.note;
  });

  function open(dropped) {
    [file, key, chosen] = [dropped, null, null];
    put(menus);
    load();
  }

  follow(setting, () => (menus.hidden = setting.get("set") !== "own" || !same(setting.get("axes").map(String), axes)));
  return [fileDrop(open, "Use a table", "two of its columns"), menus];
}
