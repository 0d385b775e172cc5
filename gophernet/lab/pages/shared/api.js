// Asking the server, which does all the arithmetic.

const STOPPED = "The lab has stopped. Run “gophernet lab” again, then try again here: your setting is kept.";
const PATIENCE = 90; // milliseconds

/** Moves the token from the address to this browser's storage, so that the address is safe to hand out. */
export function keepToken() {
  const given = new URLSearchParams(location.search).get("token");
  if (given) localStorage.setItem("token", given);
  history.replaceState(null, "", `/${location.hash}`);
}

function token() {
  return localStorage.getItem("token") ?? "";
}

export function reportAddress(run) {
  return `/api/report/${encodeURIComponent(run.id)}?token=${token()}`;
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

/** The result of an action. Aborting `signal` cancels its work on the server. Errors carry words for the user. */
export async function ask(action, content, { signal, onProgress } = {}) {
  const body = content instanceof Blob ? content : JSON.stringify(content);
  let last = {};
  try {
    const response = await fetch(`/api/${action}`, { method: "POST", headers: { "X-Token": token() }, body, signal });
    if (!response.ok) last = { error: await response.text(), status: response.status };
    else for await (last of linesOf(response)) if (last.progress) onProgress?.(last.progress);
  } catch (error) {
    if (!(error instanceof TypeError)) signal?.throwIfAborted(); // a TypeError is a broken connection
  }
  signal?.throwIfAborted();
  if ("result" in last) return last.result;
  throw Object.assign(new Error(last.error ?? STOPPED), { status: last.error ? last.status : 503 });
}

/** Sends a file, and gives the key by which other actions know it. */
export function upload(file, signal) {
  return ask(`upload?name=${encodeURIComponent(file.name)}`, file, { signal });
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
