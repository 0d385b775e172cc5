// Shows the view that the address names. Each is built once, so that it keeps its state while another is in front.
//
// A view's module has a TITLE, its setting's DEFAULTS, and build(setting), which returns { element, enter?, leave? }.
// Its privateNames(values), if it has one, names the values that stay in this tab and out of the address.

import * as backprop from "./backprop/view.js";
import * as data from "./data/view.js";
import * as photos from "./photos/view.js";
import * as playground from "./playground/view.js";
import * as runs from "./runs/view.js";
import { keepToken, tryToken, uploaded, watchServer } from "./shared/api.js";
import { html } from "./shared/dom.js";
import { Notice } from "./shared/notice.js";
import { Setting } from "./shared/setting.js";
import * as tanh from "./tanh/view.js";

const views = Object.entries({ tanh, playground, backprop, data, photos, runs }).map(([name, module]) => {
  const link = html("a", { href: `#${name}`, "data-short": module.SHORT_TITLE }, html("span", {}, module.TITLE));
  link.ariaLabel = module.TITLE;
  return { name, module, link, setting: new Setting(name, module.DEFAULTS, module.privateNames), built: null };
});
const SILENT =
  "The lab is not answering. If it was suspended with Ctrl-Z, type “fg” in its terminal; on Windows, press Esc there. " +
  "This page goes on as soon as it answers.";
let current, addressTimer;

function writeAddress() {
  for (const { link, setting } of views) link.href = setting.address;
  history.replaceState(null, "", current.setting.address);
}

/** Every setting in full, with the address that the tab shows and the one that it is about to show. */
function snapshot() {
  current.built.leave?.();
  const settings = Object.fromEntries(views.map(({ name, setting }) => [name, setting.values]));
  return { shown: location.hash, address: current.setting.address, settings };
}

/** An address that names another setting wins over the snapshot. */
function restore({ shown, address, settings }) {
  for (const { name, setting } of views) {
    setting.set(Object.fromEntries(Object.entries(settings[name] ?? {}).filter(([key]) => key in setting.defaults)));
  }
  followAddress([shown, ""].includes(location.hash) ? address : location.hash);
}

function followAddress(hash) {
  const [, name, query] = hash.match(/^#?([^?]*)\??(.*)$/s);
  const next = views.find((view) => view.name === name) ?? views[0];
  if (next !== current) current?.built.leave?.();
  current = next;
  if (next.setting.address !== hash) next.setting.read(query);
  if (!next.built) {
    next.built = next.module.build(next.setting);
    next.built.element.id = `${next.name}-view`;
    document.querySelector("main").append(next.built.element);
  }
  for (const view of views) {
    view.link.ariaCurrent = view === next ? "page" : null;
    if (view.built) view.built.element.hidden = view !== next;
  }
  document.title = `${next.module.TITLE} · gophernet lab`;
  next.built.enter?.();
  writeAddress();
}

for (const { setting } of views) {
  setting.watch(() => {
    clearTimeout(addressTimer);
    addressTimer = setTimeout(writeAddress, 300); // browsers limit how often the address may change
  });
}
keepToken();
document.querySelector("nav").append(...views.map((view) => view.link));
addEventListener("hashchange", (event) => followAddress(new URL(event.newURL).hash));
addEventListener("pagehide", () => sessionStorage.setItem("snapshot", JSON.stringify(snapshot())));
// A lab on another port has a storage of its own. So its tab, opened from this one, asks for the settings. Any page
// can open a tab, so they count only if they come with the new lab's token.
const oldTab = opener;
window.opener = null; // or a reload would ask again
addEventListener("message", async ({ source, origin, data }) => {
  if (data === "settings" && origin === Notice.movedTo?.origin) {
    const { token } = Notice.movedTo;
    source.postMessage({ ...snapshot(), token, uploaded, album: await photos.album.open() }, origin);
  }
  if (source !== oldTab || !data?.settings || !(await tryToken(data.token))) return;
  for (const [key, file] of data.uploaded) uploaded.set(key, file);
  photos.album.adopt(data.album);
  restore({ ...data, shown: location.hash });
});
oldTab?.postMessage("settings", "*");
const silence = new Notice();
document.querySelector("main").prepend(silence.element);
watchServer((silent) => (silent ? silence.show(new Error(SILENT)) : silence.clear()));
// A file dropped beside its target would replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
restore(JSON.parse(sessionStorage.getItem("snapshot")) ?? { address: "", settings: {} });
