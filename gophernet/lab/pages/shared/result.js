// A result, tied to the request that made it, so that it never passes for that of another setting.

import { same } from "./setting.js";

export class Result {
  #made = null;
  #elements = [];

  /** `request()` gives, as plain data, everything that the result depends on. */
  constructor(setting, request) {
    this.request = request;
    setting.watch(() => this.mark());
  }

  /** The result, or null if the setting has changed since, or if its last request failed. */
  get value() {
    return this.#made && same(this.#made.asked, this.request()) ? this.#made.value : null;
  }

  /** Awaits `work(asked)`, and keeps and gives its result. */
  async from(work) {
    const asked = structuredClone(this.request());
    this.mark();
    try {
      this.#made = { asked, value: await work(asked) };
      return this.#made.value;
    } catch (error) {
      if (error.name !== "AbortError") this.#made &&= { asked, value: null };
      throw error;
    } finally {
      this.mark();
    }
  }

  /** While there is no `value`, these elements are greyed and labelled, and their downloads are hidden. */
  shownIn(...elements) {
    this.#elements.push(...elements);
    return this;
  }

  /** Call it after a change to a part of the request that is not in the setting. */
  mark() {
    const stale = this.#made !== null && this.value === null;
    for (const element of this.#elements) element.classList.toggle("stale", stale);
  }
}
