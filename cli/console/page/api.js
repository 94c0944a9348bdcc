// Calls to the console's server.

const TIMEOUT_MS = 10000;

// An error has a `status` if the server has answered.
export async function call(method, path, body, timeout = TIMEOUT_MS) {
  const response = await fetch(`/v1/${path}`, {
    method,
    headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
    body: body && JSON.stringify(body),
    credentials: "omit",
    signal: AbortSignal.timeout(timeout),
  });
  const answer = response.status === 204 ? null : await response.json();
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.message), { status: response.status });
}

// Makes a function that starts `task`, or has it run once more if it is running. So a slow answer
// holds up only its own panel. `failure` is the error of the latest run.
export function poller(task, onChange) {
  let isRunning = false;
  let isWanted = false;
  const start = async () => {
    isWanted = true;
    if (isRunning) return;
    for (isRunning = true; isWanted;) {
      isWanted = false;
      start.failure = await task().then(() => null, (error) => error);
      onChange();
    }
    isRunning = false;
  };
  return start;
}

// After this many calls in a row that do not catch up, a search starts again at the log's end.
const BEHIND_MAX = 20;

// A search of the audit log, which the server keeps (cli/console/history.h).
export class Search {
  #behind = 0;

  constructor(filter) {
    this.filter = filter;
    this.progress = null; // the latest answer
  }

  async step(older, newer) {
    const cursor = this.#behind < BEHIND_MAX ? this.progress?.cursor : undefined;
    this.progress = await call("POST", "search", { filter: this.filter, cursor, older, newer });
    this.#behind = this.progress.is_behind ? this.#behind + 1 : 0;
    return this.progress;
  }
}
