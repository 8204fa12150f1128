// How both pages talk to their servers. No request waits for ever: one on which nothing has moved for SILENCE_MS is
// given up, as a stalled tunnel neither answers nor closes. It may still reach the server, even after a later one, so
// whatever is sent again must be safe to repeat.

const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 8000;
const SILENCE_MS = 8000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// The waits grow, and vary, so that a crowd of pages does not keep a rate-limiting proxy saturated.
const backOff = (failures, longestMs = LAST_RETRY_MS) =>
  sleep(Math.min(FIRST_RETRY_MS * 2 ** failures, longestMs) * (0.5 + Math.random() / 2));

/**
 * Get `path`, or post `body`, which is a Blob or data for JSON. Give the answer as {status, text, json, header(name)},
 * whoever wrote it: it may be a proxy's error page. Give null if the connection is cut, if `signal` aborts, or if
 * neither the upload nor the answer has moved for `silenceMs`.
 */
export function request(path, body, { signal, silenceMs = SILENCE_MS } = {}) {
  if (signal?.aborted) return Promise.resolve(null);
  return new Promise((resolve) => {
    const call = new XMLHttpRequest(); // fetch does not tell whether an upload is moving
    const giveUp = () => call.abort();
    let watchdog;
    const moved = () => {
      clearTimeout(watchdog);
      watchdog = setTimeout(giveUp, silenceMs);
    };
    call.onloadstart = call.onprogress = call.upload.onprogress = moved;
    call.onloadend = () => {
      clearTimeout(watchdog);
      signal?.removeEventListener("abort", giveUp);
      const { status, responseText: text } = call;
      resolve(status ? { status, text, json: parse(text), header: (name) => call.getResponseHeader(name) } : null);
    };
    signal?.addEventListener("abort", giveUp);
    const isFile = body instanceof Blob;
    call.open(body ? "POST" : "GET", path);
    if (body) call.setRequestHeader("Content-Type", isFile ? "application/octet-stream" : "application/json");
    call.send(isFile ? body : JSON.stringify(body));
  });
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/**
 * Call `attempt` until it gives something, and `onFailure` each time that it does not. Give null if `signal` aborts.
 * The waits between attempts grow up to `longestMs`.
 */
export async function untilAnswered(attempt, onFailure, signal, longestMs) {
  for (let failures = 0; !signal?.aborted; failures++) {
    const answer = await attempt();
    if (answer) return answer;
    if (signal?.aborted) break;
    onFailure();
    await backOff(failures, longestMs);
  }
  return null;
}

/**
 * Fetch a whole recording, whose `kind` is audio or video, going on from where it broke off after each failure.
 * Give it as a Blob, or null once `signal` has aborted. `onProgress` gets the share that has come, from 0 to 1.
 */
export async function download(path, kind, { signal, onProgress, onFailure }) {
  let [chunks, received] = [[], 0];
  for (let failures = 0; !signal.aborted; failures++) {
    const attempt = new AbortController();
    const giveUp = () => attempt.abort();
    signal.addEventListener("abort", giveUp);
    let watchdog = setTimeout(giveUp, SILENCE_MS);
    try {
      const response = await fetch(path, { signal: attempt.signal, headers: received ? { Range: `bytes=${received}-` } : {} });
      const type = response.headers.get("Content-Type") ?? "";
      if (response.status !== 206 && response.status < 500) [chunks, received] = [[], 0];
      if (!response.ok || !type.startsWith(kind)) throw new Error("not the recording");
      const size = received + Number(response.headers.get("Content-Length"));
      const reader = response.body.getReader();
      for (let part; !(part = await reader.read()).done; failures = 0) {
        clearTimeout(watchdog);
        watchdog = setTimeout(giveUp, SILENCE_MS);
        chunks.push(part.value);
        received += part.value.length;
        onProgress(received <= size ? received / size : 0); // a proxy may leave the length out
      }
      if (received < size) throw new Error("cut short");
      return new Blob(chunks, { type });
    } catch {
      if (!signal.aborted) onFailure();
    } finally {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", giveUp);
    }
    await backOff(failures);
  }
  return null;
}
