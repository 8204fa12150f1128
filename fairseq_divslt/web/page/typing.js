// Typed text as a source. Each line is translated by itself, and stays in the box until that is done. Each request
// holds the whole line, so an edit, another policy or a restarted server only makes the server start the line again.

import { byId } from "../common/dom.js";
import { sleep, withStream } from "./network.js";

const TICK_MS = 20;
const SLOW_MS = 2000;

let isComposing = false; // an input method is at work, as for Japanese, and the box holds a draft

/** Make Enter end the line wherever the caret is, and call `onInput` whenever the box has changed. */
export function listenToTyping(onInput) {
  const box = byId("typed");
  function endLine() {
    if (box.value.trim() && !box.value.endsWith("\n")) box.value += "\n";
    box.focus();
    onInput();
  }
  box.addEventListener("input", onInput);
  box.addEventListener("compositionstart", () => (isComposing = true));
  box.addEventListener("compositionend", () => (isComposing = false));
  box.addEventListener("beforeinput", (event) => {
    if (event.inputType !== "insertLineBreak") return;
    event.preventDefault();
    endLine();
  });
  byId("finish").addEventListener("click", endLine);
}

/** Translate what is in the box, until it is empty. */
export async function runTyping(run) {
  const box = byId("typed");
  let began = run.clock();

  async function send(post) {
    run.dispatch("started");
    let answered = null; // the last request that the server has wholly dealt with
    let waitingSince = null; // when the server last had nothing left to do
    while (!run.signal.aborted) {
      const [text, ...later] = box.value.split("\n");
      const request = { text, ends: later.length > 0 };
      const key = JSON.stringify([request, run.policy()]);
      if (isComposing || key === answered) {
        await sleep(TICK_MS);
        continue;
      }
      waitingSince ??= performance.now();
      const slow = setTimeout(() => run.dispatch("fellBehind"), SLOW_MS);
      const update = await post("text", request).finally(() => clearTimeout(slow));
      const isDone = request.ends && !update.more;
      if (isDone && !box.value.startsWith(`${text}\n`)) continue; // it was edited in the meantime
      answered = update.more || isDone ? null : key;
      const delay = performance.now() - waitingSince;
      run.show({ ...update, finished: timed(update.finished, text), delay, behind: update.more && delay > SLOW_MS });
      if (!update.more) waitingSince = null;
      if (isDone) {
        box.setRangeText("", 0, text.length + 1, "preserve");
        began = run.clock();
      }
      if (!box.value && (isDone || !text)) return;
    }
  }

  // For subtitles, a line's sentences share the time in which it was typed.
  function timed(sentences, source) {
    const share = (run.clock() - began) / sentences.length;
    const times = (n) => ({ start: began + n * share, end: began + (n + 1) * share });
    return sentences.map((sentence, n) => ({ ...sentence, ...times(n), source: n ? "" : source }));
  }

  await withStream(run, "text", send);
}
