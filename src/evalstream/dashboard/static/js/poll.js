// Keeps asking the server for one view's data, while the page is visible.

const LIVE_MS = 700;
const STILL_MS = 2500;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const shown = () => new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));

/** Calls `on.data`, `on.waiting` or `on.error` with each answer that is new, until `signal` aborts. */
export async function poll(url, signal, on) {
  let tag = null;
  let wait = LIVE_MS;
  while (!signal.aborted) {
    const answer = await ask(url, tag, signal);
    if (signal.aborted) return;
    on.connection(answer !== null);
    if (answer?.status === 200) {
      tag = answer.tag;
      wait = on.data(answer.body) ? LIVE_MS : STILL_MS;
    } else if (answer && answer.status !== 304) {
      tag = null;
      wait = answer.body.progress == null ? LIVE_MS : 0;
      (answer.status === 202 ? on.waiting : on.error)(answer.body);
    }
    await pause(answer ? wait : STILL_MS);
    if (document.hidden) await shown();
  }
}

async function ask(url, tag, signal) {
  try {
    const response = await fetch(url, { signal, headers: tag ? { "If-None-Match": tag } : {} });
    const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
    const body = isJson && response.status !== 304 ? await response.json() : { error: await response.text() };
    return { status: response.status, tag: response.headers.get("ETag"), body };
  } catch {
    return null;
  }
}
