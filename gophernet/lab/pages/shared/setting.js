// A view's setting, and its form in the address: #tanh?rate=0.01&faults=order,slope

/** Values by name: numbers, text, booleans, or lists of numbers or text. Each has the type of its default. */
export class Setting {
  #watchers = [];

  /** `privateNames(values)` names the values that must never enter an address. */
  constructor(view, defaults, privateNames = () => []) {
    Object.assign(this, { view, defaults, privateNames, values: { ...defaults } });
  }

  get(name) {
    return this.values[name];
  }

  set(changes) {
    this.values = { ...this.values, ...changes };
    for (const watcher of this.#watchers) watcher(changes);
  }

  /** Calls `watcher(changes)` after every change. */
  watch(watcher) {
    this.#watchers.push(watcher);
  }

  /** Whether the address lacks a private value. */
  get isPartlyPrivate() {
    return this.privateNames(this.values).some((name) => !same(this.values[name], this.defaults[name]));
  }

  /** The part of the address after the server's. It leaves out what is as usual, and what is private. */
  get address() {
    const hidden = this.privateNames(this.values);
    const changed = Object.entries(this.values).filter(
      ([name, value]) => !hidden.includes(name) && !same(value, this.defaults[name]),
    );
    const query = changed.map(([name, value]) => `${name}=${[value].flat().map(encodeURIComponent)}`).join("&");
    return `#${this.view}${query && "?"}${query}`;
  }

  read(query) {
    const values = { ...this.defaults };
    for (const [name, text = ""] of query.split("&").map((pair) => pair.split("="))) {
      if (Object.hasOwn(values, name)) values[name] = parse(text, this.defaults[name]);
    }
    this.set(values);
  }
}

function parse(text, usual) {
  if (Array.isArray(usual)) return text ? text.split(",").map((item) => parse(item, usual[0] ?? "")) : [];
  const plain = new URLSearchParams(`text=${text}`).get("text"); // unlike decodeURIComponent, it never throws
  if (typeof usual === "number") return Number.isFinite(Number(plain)) ? Number(plain) : usual;
  return typeof usual === "boolean" ? plain === "true" : plain;
}

export function same(a, b) {
  return JSON.stringify(a) === JSON.stringify(b);
}

/** The same setting for a control, but with reading or writing done another way. */
export function through(setting, overrides) {
  return {
    get: (name) => setting.get(name),
    set: (changes) => setting.set(changes),
    watch: (watcher) => setting.watch(watcher),
    ...overrides,
  };
}

/** Calls `update` now, and after every change. */
export function follow(setting, update) {
  setting.watch(update);
  update();
}
