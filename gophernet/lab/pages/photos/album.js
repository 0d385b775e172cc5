// The classes and their photos. The browser's database keeps them, so that they outlast a reload, and tabs share them.
//
// A class is { id, name }, and a photo is { id, classId, burst, picture, taken? }, with a JPEG file in base64 and
// a time in seconds.

export const [MAX_CLASSES, MAX_PHOTOS] = [20, 1000];
const BURST_SECONDS = 3;
const UNSAVED = "This browser cannot store your photos, so a reload would lose them. You can still train on them.";
let lastTime = 0;

/** Ids sort by age, and differ between tabs. */
export function newId() {
  lastTime = Math.max(lastTime + 1, Date.now());
  return `${lastTime}-${Math.random().toString(36).slice(2, 8)}`;
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

export class Album {
  #records = new Map();
  #database = null;
  /** What `undo` would bring back, the latest last. Each is { what, records }. */
  removals = [];
  onChange = () => {};
  onFault = () => {};
  #opening = null;
  #warn = () => this.onFault(new Error(UNSAVED));
  #otherTabs = Object.assign(new BroadcastChannel("photos"), { onmessage: ({ data }) => this.#apply(...data) });

  /** Resolves to every record, once the stored ones are read. */
  async open() {
    await (this.#opening ??= this.#read());
    return [...this.#records.values()];
  }

  /** Takes over the records of a lab on another port, which has a database of its own. */
  async adopt(records) {
    await this.open();
    if (!records.some((record) => record.picture)) return;
    this.change(records, this.classes.filter(({ id }) => this.photosOf(id).length === 0));
  }

  async #read() {
    try {
      const opening = indexedDB.open("photos");
      opening.onupgradeneeded = () => opening.result.createObjectStore("records", { keyPath: "id" });
      this.#database = await resultOf(opening);
      const stored = await resultOf(this.#database.transaction("records").objectStore("records").getAll());
      for (const record of stored) this.#records.set(record.id, record);
    } catch {
      this.#warn();
    }
    this.#apply([], []);
    while (this.classes.length < 2) this.addClass();
  }

  get(id) {
    return this.#records.get(id);
  }

  #having(field) {
    return [...this.#records.values()].filter((record) => field in record).sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  get classes() {
    return this.#having("name");
  }

  get photos() {
    return this.#having("picture");
  }

  photosOf(classId) {
    return this.photos.filter((photo) => photo.classId === classId);
  }

  #apply(added, removed) {
    for (const { id } of removed) this.#records.delete(id);
    for (const record of added) this.#records.set(record.id, record);
    // One tab may bring back a photo whose class another has removed.
    for (const { classId: id } of this.photos) if (!this.get(id)) this.#records.set(id, { id, name: "Recovered" });
    this.onChange();
  }

  change(added, removed) {
    try {
      const transaction = Object.assign(this.#database.transaction("records", "readwrite"), { onabort: this.#warn });
      for (const { id } of removed) transaction.objectStore("records").delete(id);
      for (const record of added) transaction.objectStore("records").put(record);
      transaction.commit(); // or it would wait for this page, which may be about to reload
    } catch {
      this.#warn();
    }
    this.#otherTabs.postMessage([added, removed]);
    this.#apply(added, removed);
  }

  put(...records) {
    this.change(records, []);
  }

  addClass() {
    let number = this.classes.length + 1;
    while (this.classes.some(({ name }) => name === `Class ${number}`)) number++;
    this.put({ id: newId(), name: `Class ${number}` });
  }

  /** A class's pictures in groups of near copies: the frames of one recording, or files taken one after another. */
  burstsOf(classId) {
    const bursts = new Map();
    let [last, key] = [null, null];
    for (const { burst, picture, taken } of this.photosOf(classId).sort((a, b) => (a.taken ?? 0) - (b.taken ?? 0))) {
      if (!(taken && last && taken - last <= BURST_SECONDS)) key = burst;
      bursts.set(key, [...(bursts.get(key) ?? []), picture]);
      last = taken;
    }
    return [...bursts.values()];
  }

  addPhoto(classId, fields) {
    if (this.photos.length >= MAX_PHOTOS) throw new Error("The lab takes up to 1,000 photos. Remove some first.");
    const photo = { id: newId(), classId, burst: newId(), ...fields };
    if (this.get(classId)) this.put(photo);
    else this.removals.findLast(({ records }) => records.some(({ id }) => id === classId))?.records.push(photo);
  }

  remove(what, records) {
    this.removals.push({ what, records });
    this.change([], records);
  }

  undo() {
    this.put(...this.removals.pop().records);
  }
}
