// Asking the server, which does all the arithmetic.

const STOPPED = "The lab has stopped. Run “gophernet lab” again, and keep this tab open: it holds your setting.";
const PATIENCE = 90; // milliseconds
const SILENT_SECONDS = 6;

export const uploaded = new Map(); // files by key, to send again if the server loses them
let pending = 0;
let silence = 0; // seconds for which a request has waited with no sign of life

/** Moves the token from the address to this browser's storage, so that the address is safe to hand out. */
export function keepToken() {
  const given = new URLSearchParams(location.search).get("token");
  if (given) localStorage.setItem("token", given);
  history.replaceState(null, "", `/${location.hash}`);
}

function token() {
  return localStorage.getItem("token") ?? "";
}

/** Whether the server at this page's address takes the token. */
function ping(given) {
  return fetch("/api/ping", { headers: { "X-Token": given } }).then((response) => response.ok);
}

/** Keeps the token if it is that of the server at this page's address, and says whether it was. */
export async function tryToken(given) {
  const taken = await ping(given).catch(() => false);
  if (taken) localStorage.setItem("token", given);
  return taken;
}

/** Calls `tell(silent)` when the server falls silent, and when it is back. One that is only busy answers pings. */
export function watchServer(tell) {
  let [pinging, silent] = [null, false];
  setInterval(() => {
    silence = pending ? silence + 1 : 0; // counted, not read from a clock, which runs on while a laptop sleeps
    const answered = () => ([pinging, silence] = [null, 0]);
    if (silence > 1) pinging ??= ping(token()).then(answered, answered);
    if (silent !== silence >= SILENT_SECONDS) tell((silent = !silent));
  }, 1000);
}

export function reportAddress(run) {
  return `/api/report/${encodeURIComponent(run.id)}?token=${token()}`;
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = part.value.split("\n"); // not `rest` again, which may be megabytes long
    lines[0] = rest + lines[0];
    rest = lines.pop();
    silence = 0;
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function post(action, body, { signal, onProgress }) {
  let last = {};
  pending++;
  try {
    const response = await fetch(`/api/${action}`, { method: "POST", headers: { "X-Token": token() }, body, signal });
    if (!response.ok) last = { error: await response.text(), status: response.status };
    else for await (last of linesOf(response)) if (last.progress) onProgress?.(last.progress);
  } catch (error) {
    if (!(error instanceof TypeError)) signal?.throwIfAborted(); // a TypeError is a broken connection
  } finally {
    pending--;
  }
  signal?.throwIfAborted();
  if ("result" in last) return last.result;
  throw Object.assign(new Error(last.error ?? STOPPED), { status: last.error ? last.status : 503 });
}

/** The result of an action. Aborting `signal` cancels its work on the server. Errors carry words for the user. */
export async function ask(action, content, options = {}) {
  const body = JSON.stringify(content);
  return post(action, body, options).catch(async (error) => {
    if (error.status !== 410) throw error;
    for (const [key, file] of uploaded) if (body.includes(key)) await upload(file, options.signal);
    return post(action, body, options);
  });
}

/** Sends a file, and gives the key by which other actions know it. */
export async function upload(file, signal) {
  const reader = file.stream().getReader(); // sending what cannot be read would look like a stopped server
  await reader.read().catch(() => {
    throw new Error(`${file.name} is a folder, or has changed since it was chosen. Drop in the files themselves.`);
  });
  reader.cancel().catch(() => {});
  const key = await post(`upload?name=${encodeURIComponent(file.name)}`, file, { signal });
  uploaded.set(key, file);
  return key;
}

/**
 * A function that runs `task(signal)`, one at a time, and tells `notice` how it went. A newer call cancels an older
 * task, once that has had a moment to finish: so a slider that keeps moving still shows results on its way.
 */
export function latest(notice, task) {
  let running = null;
  let again = false;

  async function work() {
    for (again = true; again;) {
      again = false;
      running = { controller: new AbortController(), started: performance.now() };
      try {
        await task(running.controller.signal);
        notice.clear(run);
      } catch (error) {
        if (error.name !== "AbortError") notice.show(error, run);
      }
    }
    running = null;
  }

  function run() {
    if (!running) run.settled = work();
    else if (!again) {
      const { controller, started } = running;
      again = true;
      setTimeout(
        () => running?.controller === controller && controller.abort(),
        started + PATIENCE - performance.now(),
      );
    }
    return run.settled;
  }
  return run;
}
