// The camera or the microphone as a source. Its parts, which are pictures or pieces of sound, wait here while a request
// is under way. If the server is too slow, the oldest are dropped, so that neither the wait nor the memory grows. The
// transcript marks each gap in what the server has got.
//
// A device has a `name`, the `constraints` to ask for, the `longestWaitMs` of a part, and the `longestGapMs` between two
// that hides nothing. Its `capture(stream, onPart, signal)` gives parts, as {start, end, content}, until `signal` aborts.

import { sleep } from "../common/network.js";
import { Refused, withStream } from "./network.js";

async function open({ name, constraints }) {
  if (!navigator.mediaDevices) {
    throw new Refused(`Browsers give the ${name} only to pages on localhost or under https. You can still choose a file.`);
  }
  try {
    return await navigator.mediaDevices.getUserMedia(constraints);
  } catch (error) {
    const problems = {
      NotAllowedError: `The ${name} was refused. Allow it in the browser's settings for this page, or choose a file.`,
      NotFoundError: `No ${name} was found. Connect one, or choose a file.`,
      NotReadableError: `The ${name} cannot be started. Another program may be using it.`,
    };
    throw new Refused(problems[error.name] ?? `The ${name} cannot be started (${error.message}). You can still choose a file.`);
  }
}

/** Translate what `device` takes in, until the user stops. */
export async function runDevice(run, device) {
  const opening = open(device);
  const stopped = new Promise((resolve) => run.signal.addEventListener("abort", () => resolve(null)));
  const switchOff = (stream) => stream.getTracks().forEach((track) => track.stop());
  stopped.then(() => opening.then(switchOff, () => {})); // also if the user allows the device only after stopping
  const stream = await Promise.race([opening, stopped]);
  if (!stream) return;

  const [waiting, done] = [[], new AbortController()];
  let [seen, reached] = [null, null]; // the times up to which the transcript accounts for the parts, and they have come
  let unplugged = false;

  function onPart(part) {
    if (run.signal.aborted) return;
    [seen, reached] = [seen ?? part.start, part.end];
    waiting.push({ ...part, arrived: performance.now() });
    while (reached - waiting[0].start > device.longestWaitMs) waiting.shift();
  }

  async function send(post) {
    run.dispatch("started");
    for (let ends = false; !ends; ) {
      while (!waiting.length && !run.signal.aborted) await sleep(10);
      const parts = waiting.splice(0, run.state().limits.parts);
      ends = run.signal.aborted && !waiting.length;
      const update = await post("parts", { parts, ends });
      const gaps = [];
      for (const { start, end } of parts) {
        if (start - seen > device.longestGapMs) gaps.push({ start: seen, end: start });
        seen = end;
      }
      if (gaps.length) run.fellBehind();
      run.show({ ...update, time: seen, gaps, delay: parts.length ? performance.now() - parts[0].arrived : undefined });
    }
  }

  stream.getTracks()[0].addEventListener("ended", () => {
    unplugged = true;
    run.stop();
  });
  try {
    await Promise.race([device.capture(stream, onPart, done.signal), stopped]);
    await withStream(run, "device", send, () => run.breakOff((seen = waiting[0]?.start ?? reached)));
  } finally {
    run.breakOff(reached);
    done.abort();
    switchOff(stream);
  }
  if (unplugged) throw new Refused(`The ${device.name} has stopped. It may have been unplugged.`);
}
