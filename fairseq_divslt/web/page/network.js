// Talks to the server. A stream is the server's state for one running source. Whether a request that got no answer
// was acted on cannot be known, so its stream is then given up, and the source goes on in a new one.

const RETRY_MS = 1000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Something cannot be done, for a reason that the message gives the user. Trying again would not help. */
export class Refused extends Error {}

/** The server gave no answer of its own, or no longer has the stream. */
export class Lost extends Error {}

/** Post `body`, which is a file or plain data, and give the answer. Without a body, only ask. */
export async function ask(path, body, signal) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  const options = body && { method: "POST", headers, body: isFile ? body : JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...options, signal }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  if (answer?.message && response.status !== 410) throw new Refused(answer.message);
  if (response?.status === 413) throw new Refused("This is more than the server, or a proxy before it, takes at once.");
  throw new Lost();
}

/** Ask for the server's models until it answers or `signal` aborts, and tell the page how that goes. */
export async function connect(dispatch, signal) {
  while (!signal?.aborted) {
    try {
      return dispatch("connected", await ask("models", undefined, signal));
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
      dispatch("unanswered");
      await sleep(RETRY_MS);
    }
  }
}

/**
 * Call `work` with a stream for `source`, and again with a new one each time that its stream is lost.
 * It gets a function that posts to the stream. `onLost` is called before each new start.
 * `run` is the running source's link to the page: see live.js.
 */
export async function withStream(run, source, work, onLost = () => {}) {
  const { name } = run.state().model;
  for (let losses = 0; !run.signal.aborted; losses++) {
    let id;
    const close = () => id && fetch(`api/streams/${id}`, { method: "DELETE", keepalive: true }).catch(() => {});
    window.addEventListener("pagehide", close);
    try {
      ({ id } = await ask("streams", { model: name, source, ...run.policy() }));
      return await work((action, body, signal) => {
        const withPolicy = body instanceof Blob ? body : { ...body, ...run.policy() };
        return ask(`streams/${id}/${action}`, withPolicy, signal);
      });
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
    } finally {
      window.removeEventListener("pagehide", close);
      await close();
    }
    onLost();
    if (losses) await sleep(RETRY_MS);
    await connect(run.dispatch, run.signal);
    if (run.state().model.name !== name) throw new Refused(`The server has started again without ${name}.`);
  }
}
