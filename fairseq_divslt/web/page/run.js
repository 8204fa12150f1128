// One run of a source, and all that the source sees of the page. It puts the server's updates on the screen and into
// the transcript. Wherever input did not reach the model, it adds a gap, and marks the sentences beside it as cut.

import { announce } from "./render.js";
import { wording } from "./transcript.js";
import { maySound, say } from "./voice.js";

const NEAR_MS = 700; // no pause fits between a gap and a sentence so near it, so the gap may hide a part of that
const BEHIND_MS = 3000; // how long the page says so after a source has fallen behind
const OF_THE_SERVER = ["answered", "unanswered", "connected"];

export class Run {
  #page;
  #stopping = new AbortController();
  #givingUp = new AbortController();
  #gaps = [];
  #latest = null; // update, until the source has ended
  #behindAt = -Infinity;
  #offlineAt = -Infinity;

  /** It aborts when the source is to stop. */
  signal = this.#stopping.signal;
  /** It aborts when the source is to wait for the server no longer, not even for its last words. */
  giveUpSignal = this.#givingUp.signal;
  hasWritten = false;

  /** `page` has the `state()`, `dispatch`, the `current()` run, `hurries()` and `takeOver(run)`. The sentences go to `take`. */
  constructor(page, source, take) {
    this.#page = page;
    Object.assign(this, { source, take, state: page.state });
  }

  /** Until a run has taken over, another may have the screen, and this one tells only whether the server answers. */
  dispatch = (event, detail) => {
    if (event === "unanswered") this.#offlineAt = performance.now();
    if (this.#page.current() === this || OF_THE_SERVER.includes(event)) this.#page.dispatch(event, detail);
  };

  /** Stop any other source, and take the screen. */
  takeOver() {
    return this.#page.takeOver(this);
  }

  /** Whether the user has asked for the rest at once. */
  hurries() {
    return this.#page.current() === this && this.#page.hurries();
  }

  /** Whether the translation is to be spoken. */
  speaks() {
    return this.state().speaks && !this.hurries() && maySound();
  }

  policy() {
    return { policy: this.state().policy.name, value: this.state().value };
  }

  stop() {
    this.dispatch("stop");
    this.#stopping.abort();
  }

  giveUp() {
    this.#stopping.abort();
    this.#givingUp.abort();
  }

  /** Note that the source has had to wait or to skip. The machine gets the blame unless the network has just failed. */
  fellBehind() {
    if (performance.now() - this.#offlineAt > BEHIND_MS) this.#behindAt = performance.now();
  }

  /**
   * Show the server's answer to some input. A source with a clock adds the `time` that it has reached, its `duration`
   * if it has one, any new `gaps`, and whether it `isCut` short here.
   */
  show({ gaps = [], isCut, ...update }) {
    let open = this.#latest?.caption.committed ?? "";
    for (const text of [...update.finished.map((sentence) => sentence.text), update.caption.committed]) {
      announce(text.startsWith(open) ? text.slice(open.length) : text);
      open = "";
    }
    if (this.speaks()) update.speech.forEach(say);
    this.#gaps.push(...gaps, ...(isCut ? [{ start: update.time, end: Infinity }] : []));
    const finished = update.finished.map((sentence) => this.#marked(sentence));
    this.#add([...finished, ...gaps]);
    this.#latest = update.ended ? null : update;
    this.take.expectBreak(this.#remains(update.duration ?? update.time));
    const behind = this.#behindAt > Math.max(this.#offlineAt, performance.now() - BEHIND_MS);
    this.dispatch("translated", { behind, ...update, finished: finished.map((one) => ({ ...one, shown: wording(one) })) });
  }

  /** Mark that something may be missing at `time`. */
  markGap(time) {
    this.#gaps.push({ start: time, end: time });
    this.#add(this.#gaps.slice(-1));
  }

  /** Unless the source has ended, keep the committed words of its open sentence, and mark a gap up to `time`. */
  breakOff(time) {
    const remains = this.#remains(time);
    if (!remains.length) return;
    this.#gaps.push(remains.at(-1));
    this.#add(remains);
    this.#latest = { caption: { committed: "" }, start: null, time };
    this.take.expectBreak([]);
  }

  #add(entries) {
    for (const entry of entries.toSorted((one, other) => one.start - other.start)) {
      this.take.add(entry);
      if (!entry.text) announce(wording(entry));
      if (entry.unsure) announce("The model is unsure of that.");
      this.hasWritten = true;
    }
  }

  /** Give what the transcript lacks if nothing more comes until `end`. Typed text has no clock: it stays in its box. */
  #remains(end) {
    const { caption, start, time } = this.#latest ?? {};
    if (typeof time !== "number") return [];
    const words = caption.committed && { ...this.#marked({ text: caption.committed, start, end: time }), cutAfter: true };
    const gap = { start: words ? time : (start ?? time), end: Math.max(end ?? time, time) };
    return words ? [words, gap] : [gap];
  }

  #marked(sentence) {
    const near = this.#gaps.filter(({ start, end }) => start < sentence.end + NEAR_MS && end > sentence.start - NEAR_MS);
    const isBefore = (gap) => gap.start < sentence.start;
    return { ...sentence, cutBefore: near.some(isBefore), cutAfter: !near.every(isBefore) };
  }
}
