// Typed text as a source. The box holds all that is not yet in the transcript, and a sentence moves from the one to the
// other in one step. Each request holds the start of the box, so an edit, another policy, a reload or a restarted
// server only makes the server start the open sentence again.

import { byId } from "../common/dom.js";
import { sleep } from "../common/network.js";
import { recall, remember } from "./memory.js";
import { withStream } from "./network.js";
import { endsWithStop, unwrap } from "./paste.js";

const TICK_MS = 20;
const SLOW_MS = 2000;

let isComposing = false; // an input method is at work, as for Japanese, and the box holds a draft
const typedAt = []; // for each place in the box, when it was filled

function noteChange(box) {
  typedAt.length = Math.min(typedAt.length, box.value.length);
  while (typedAt.length < box.value.length) typedAt.push(Date.now());
  remember("typed", box.value);
}

/**
 * Fill the box as it was before a reload, and call `onInput` whenever it has changed. Enter ends the line wherever the
 * caret is. Pasted lines are joined if the model `readsProse()`.
 */
export function listenToTyping(onInput, readsProse) {
  const box = byId("typed");
  function changed() {
    noteChange(box);
    onInput();
  }
  function endLine() {
    if (box.value.trim() && !box.value.endsWith("\n")) box.value += "\n";
    box.focus();
    changed();
  }
  function paste(text) {
    const isLast = box.selectionEnd === box.value.length;
    box.setRangeText(unwrap(text), box.selectionStart, box.selectionEnd, "end");
    return isLast && endsWithStop(text) ? endLine() : changed();
  }
  box.value = recall("typed", "");
  noteChange(box);
  box.addEventListener("input", changed);
  box.addEventListener("compositionstart", () => (isComposing = true));
  box.addEventListener("compositionend", () => (isComposing = false));
  box.addEventListener("beforeinput", (event) => {
    const isPasted = event.data && (event.inputType === "insertFromPaste" || /\S\s*\n/.test(event.data));
    if (event.inputType !== "insertLineBreak" && !(isPasted && event.cancelable && readsProse())) return;
    event.preventDefault();
    if (isPasted) paste(event.data);
    else endLine();
  });
  byId("finish").addEventListener("click", endLine);
}

/** Translate what is in the box, until it is empty. */
export async function runTyping(run) {
  const box = byId("typed");
  const firstLine = new RegExp(`^[^\\n]{0,${run.state().limits.typed}}`, "u");

  async function send(post) {
    run.dispatch("started");
    let answered = null; // the last request that the server has wholly dealt with
    let waitingSince = null; // when the server last had nothing left to do
    while (!run.signal.aborted) {
      const before = box.value;
      const [text] = before.match(firstLine);
      const request = { text, ends: text !== before };
      const key = JSON.stringify([request, run.policy()]);
      if (isComposing || key === answered) {
        await sleep(TICK_MS);
        continue;
      }
      waitingSince ??= performance.now();
      const update = await post("text", request);
      const { used, more } = update;
      const isDone = used !== null;
      while (isDone && isComposing) await sleep(TICK_MS); // a change to the box would end the draft
      answered = more || isDone ? null : key;
      if (isDone && !box.value.startsWith(before.slice(0, used.length + 1))) continue; // it was edited in the meantime
      const delay = performance.now() - waitingSince;
      const finished = update.finished.map((sentence) => ({ ...sentence, ...origin(used) }));
      run.show({ ...update, finished, delay, behind: more && delay > SLOW_MS });
      if (!more || isDone) waitingSince = null;
      if (isDone) remove(used.length + (box.value[used.length] === "\n"));
      if (!box.value && (isDone || !text)) return;
    }
  }

  // A sentence lasts from its first key to its last. One that was pasted lasts while it was translated.
  function origin(used) {
    const [first, last] = [used.search(/\S/), used.trimEnd().length - 1].map((place) => run.take.timeOf(typedAt[place]));
    const start = Math.max(first, run.take.end);
    return { source: used.trim(), start, end: last > start + TICK_MS ? last : Math.max(start, run.take.timeOf(Date.now())) };
  }

  function remove(length) {
    box.setRangeText("", 0, length, "preserve");
    typedAt.splice(0, length);
    noteChange(box);
  }

  await withStream(run, "text", send);
}
