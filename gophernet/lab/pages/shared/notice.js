// Telling the user what went wrong, and what can be done about it.

import { button, html, put } from "./dom.js";

export class Notice {
  element = html("div.notice", { role: "alert" });
  #retry = null;

  constructor(setting) {
    this.setting = setting;
  }

  /** `retry` repeats what failed. It is offered if the fault lay with the server, not with what it was asked. */
  show(error, retry) {
    this.#retry = retry;
    const reset = error.status === 400 && button("Start over", () => this.setting.read(""));
    const again = retry && [403, 429, 503].includes(error.status) && button("Try again", () => retry());
    put(this.element, html("span", {}, error.message), reset, again);
  }

  /** Given what has now succeeded, it leaves another task's error standing. */
  clear(succeeded) {
    if (!succeeded || !this.#retry || succeeded === this.#retry) put(this.element);
  }
}
