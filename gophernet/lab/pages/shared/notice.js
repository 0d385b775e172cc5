// Telling the user what went wrong, and what can be done about it.

import { tryToken } from "./api.js";
import { button, html, put } from "./dom.js";

const LAB_ADDRESS = /(http:\/\/(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?)\/\?token=([\w-]+)/;

export class Notice {
  /** The { origin, token } of the lab that the user has moved to, which may have this tab's settings. */
  static movedTo = null;

  element = html("div.notice", { role: "alert" });
  #failed = new Set(); // the tasks to repeat, if the user tries again
  #retry = null; // the one whose error is shown

  constructor(setting) {
    this.setting = setting;
  }

  /** `retry` repeats what failed. It is offered if the fault lay with the server, not with what it was asked. */
  show(error, retry) {
    this.#retry = retry;
    const serverFault = [403, 429, 503].includes(error.status);
    if (retry && serverFault) this.#failed.add(retry);
    const again = this.#failed.has(retry) && button("Try again", () => this.#tryAgain());
    put(
      this.element,
      html("span", {}, error.message),
      error.status === 400 && button("Start over", () => this.setting.read("")),
      [403, 503].includes(error.status) ? this.#addressForm() : again,
      button("×", () => this.clear(), { class: "dismiss", "aria-label": "Dismiss" }),
    );
  }

  /** Given what has now succeeded, it leaves another task's error standing. */
  clear(succeeded) {
    if (succeeded) this.#failed.delete(succeeded);
    else this.#failed.clear();
    if (!succeeded || !this.#retry || succeeded === this.#retry) put(this.element);
  }

  #tryAgain() {
    const tasks = [...this.#failed];
    this.#failed.clear();
    if (!this.#retry) this.clear();
    for (const task of tasks) task();
  }

  /** A restarted lab has a new token, and perhaps a new port. Both are in the address that it prints. */
  #addressForm() {
    const label = "Paste the lab’s new address";
    const box = html("input", { type: "text", placeholder: label, "aria-label": label, autocomplete: "off" });
    box.addEventListener("input", () => box.setCustomValidity(""));
    const onsubmit = async (event) => {
      event.preventDefault();
      const [address, origin, token] = box.value.match(LAB_ADDRESS) ?? [];
      if (address && origin !== location.origin) {
        Notice.movedTo = { origin, token }; // not for this page's port, which another program may have taken
        return open(address + location.hash);
      }
      if (!box.value.trim() || (address && (await tryToken(token)))) return this.#tryAgain();
      box.setCustomValidity("Paste the whole address that the running lab printed, with its token.");
      box.reportValidity();
    };
    return html("form", { onsubmit }, box, html("button", {}, "Try again"));
  }
}
