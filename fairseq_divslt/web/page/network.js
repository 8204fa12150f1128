// Talks to the server. A stream is the server's state for one running source. The page names it and numbers its
// requests, so each can be sent until it is answered: the server acts on it once, and repeats its answer. Only a
// server that has been restarted, or has waited too long, loses a stream.

import { request, sleep, untilAnswered } from "../common/network.js";
import { recall, remember } from "./memory.js";

const RETRY_MS = 1000;
const SLOW_MS = 2000; // after which the page asks whether the server is at work on a request
const STATUS_MS = 3000; // in which it must say so
const FROM_PROXIES = [429, 502, 504];

const streams = new Set(); // the names of those in use
const unclosed = new Set(); // the names of those that are done with, and that the server may still hold

/** Something cannot be done, for a reason that the message gives the user. Trying again would not help. */
export class Refused extends Error {}

/** The server no longer has the stream, or the page has stopped waiting for it. */
export class Lost extends Error {}

/** Give the address of `path`, with the page's own query, which holds the secret of its link. */
function address(path, query = {}) {
  return `api/${path}?${new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(location.search)), ...query })}`;
}

/**
 * Get `path`, or post `body`, until the server answers, and give the answer. `dispatch` is told whether it does.
 * `query` has the number of a request to `stream`. Throw Lost once `signal` aborts.
 */
export async function ask(path, body, { dispatch, signal, stream, query }) {
  const done = new AbortController();
  let isBusy = false;

  async function attempt() {
    const { status, json } = (await request(address(path, query), body, { signal })) ?? {};
    if (status === 413) throw new Refused("This is more than the server, or a proxy before it, takes at once.");
    if (FROM_PROXIES.includes(status) || !(status === 200 ? json : json?.message)) return null;
    dispatch("answered");
    if (status === 200) return json;
    if (status !== 409) throw status === 410 ? new Lost() : new Refused(json.message);
    isBusy = true;
    return null;
  }

  async function askStatus() {
    const status = (await request(address(`streams/${stream}`), null, { signal: done.signal, silenceMs: STATUS_MS }))?.json;
    if (done.signal.aborted) return;
    isBusy = status?.busy;
    if (isBusy === undefined) dispatch("unanswered");
    else if (isBusy) ["answered", "fellBehind"].forEach((event) => dispatch(event));
  }

  const timer = stream && setInterval(askStatus, SLOW_MS);
  try {
    const answer = await untilAnswered(attempt, () => isBusy || dispatch("unanswered"), signal, RETRY_MS);
    if (answer) return answer;
    throw new Lost();
  } finally {
    clearInterval(timer);
    done.abort();
  }
}

/** Ask for the server's models until it answers, and tell the page. */
export async function connect(dispatch, signal) {
  dispatch("connected", await ask("models", null, { dispatch, signal }));
}

function close(name) {
  unclosed.add(name);
  const options = { method: "DELETE", keepalive: true, signal: AbortSignal.timeout(STATUS_MS) };
  fetch(address(`streams/${name}`), options).then((response) => response.ok && unclosed.delete(name), () => {});
}

/** Close this page's streams when it goes, and those of the page before a reload, whose word may not have got through. */
export function closeStreamsWithPage() {
  recall("unclosed", []).forEach(close);
  remember("unclosed", []);
  window.addEventListener("pagehide", () => {
    streams.forEach(close);
    remember("unclosed", [...unclosed]);
  });
}

/**
 * Call `work` with a stream for `source`, and again with a new one each time that its stream is lost.
 * It gets a function that posts to the stream. `onLost` is called before each new start. `run` is a Run.
 */
export async function withStream(run, source, work, onLost = () => {}) {
  const model = run.state().model.name;
  const asking = { dispatch: run.dispatch, signal: run.giveUpSignal };
  for (let losses = 0; !run.signal.aborted; losses++) {
    const stream = [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16).padStart(8, "0")).join("");
    let number = 0;
    streams.add(stream);
    try {
      await ask("streams", { name: stream, closes: [...unclosed], model, source, ...run.policy() }, { ...asking, stream });
      return await work((action, body) => {
        const withPolicy = body instanceof Blob ? body : { ...body, ...run.policy() };
        return ask(`streams/${stream}/${action}`, withPolicy, { ...asking, stream, query: { number: ++number, speaks: run.speaks() } });
      });
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
    } finally {
      streams.delete(stream);
      close(stream);
    }
    if (run.signal.aborted) return;
    onLost();
    if (losses) await sleep(RETRY_MS);
    await connect(run.dispatch, run.signal);
    if (run.state().model.name !== model) throw new Refused(`The server has started again without ${model}.`);
  }
}
