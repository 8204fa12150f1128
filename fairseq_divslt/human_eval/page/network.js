// Talks to the server. Only the server's own word is final: anything else, such as a proxy's error page, a cut
// connection or a long silence, is tried again. The server stores a rating once, however often it is sent.

const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 8000;
const SILENCE_MS = 20000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// The waits grow, and vary, so that a crowd of pages does not keep a rate-limiting proxy saturated.
const backOff = (failures) => sleep(Math.min(FIRST_RETRY_MS * 2 ** failures, LAST_RETRY_MS) * (0.5 + Math.random() / 2));

/** Ask once. Give {answer}, or {refusal, message} with the key of the server's refusal, or null for no real answer. */
export async function askOnce(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.timeout(SILENCE_MS) });
    const refusal = response.headers.get("X-Refusal");
    if (refusal) return { refusal, message: await response.text() };
    const answer = response.ok && (await response.json());
    return answer.stage || answer.questions ? { answer } : null;
  } catch {
    return null;
  }
}

/** Ask until the server answers or refuses, calling `onFailure` each time that it does neither. */
export async function ask(path, body, onFailure) {
  for (let failures = 0; ; failures++) {
    const reply = await askOnce(path, body);
    if (reply) return reply;
    onFailure();
    await backOff(failures);
  }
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
