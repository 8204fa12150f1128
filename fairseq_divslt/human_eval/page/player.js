// Plays one recording. The whole of it is fetched first, so that a slow network cannot make it stutter and lower its
// score. The controls are our own: a browser's lie over the signer's hands, and swallow keys.

import { element, fill, setText } from "../common/dom.js";
import { download } from "../common/network.js";

const SLOW_RATE = 0.5;
const ENOUGH = 0.9; // the share of a recording that must have been played
const STEPS = 1000; // of the position slider

export class Player {
  #media;
  #words;
  #controls;
  #onPlayed;
  #download = new AbortController();
  #loaded = 0; // the share that has been fetched
  #awaited = false; // whether it is to play once it has been fetched
  #counted; // whether it has been played to its end, or need not be
  #partlyMuted = false; // whether some of what the browser counts as played could not be heard

  /** `onTrouble` is called whenever fetching fails, `onPlay` at each start, and `onPlayed` once it counts as played. */
  constructor({ kind, path, label, words, counted, canSlow, onPlay, onPlayed, onTrouble }) {
    [this.#words, this.#counted, this.#onPlayed] = [words, counted, onPlayed];
    const media = (this.#media = element(kind, { ariaLabel: label, preload: "auto", playsInline: true }));
    const button = (className, text, onclick) => element("button", { type: "button", className, onclick }, text);
    const { play, slow, position, unmute, status } = (this.#controls = {
      play: button("play", words.play, () => this.toggle()),
      slow: button("slow", words.slow, () => this.replaySlowly()),
      position: element("input", { type: "range", max: STEPS, value: 0, ariaLabel: words.position, dir: "ltr" }),
      unmute: button("unmute", words.unmute, () => Object.assign(media, { muted: false, volume: 1 })),
      status: element("small", { role: "status" }),
    });
    slow.hidden = !canSlow;
    this.nodes = [media, element("div", { className: "controls" }, play, position, slow), element("div", {}, status, unmute)];

    position.oninput = () => (media.currentTime = (media.duration * position.value) / STEPS);
    media.onclick = () => this.toggle();
    media.oncontextmenu = (event) => event.preventDefault();
    media.onplay = onPlay;
    media.onended = () => this.#judge();
    media.onerror = () => this.#show("broken");
    for (const name of ["play", "pause", "timeupdate", "volumechange", "ratechange", "loadedmetadata"]) {
      media.addEventListener(name, () => this.#update());
    }
    this.#show("loading");
    this.#fetch(path, kind, onTrouble);
  }

  get playing() {
    return !this.#media.paused;
  }

  get halfway() {
    return this.#media.currentTime > 0 && !this.#media.ended;
  }

  get canSlow() {
    return !this.#controls.slow.hidden;
  }

  pause() {
    this.#awaited = false;
    this.#media.pause();
    this.#update();
  }

  /** Pause, or play at full speed. */
  toggle() {
    if (this.playing) this.pause();
    else this.#play(1);
  }

  /** Play from the start at half speed. */
  replaySlowly() {
    this.#media.currentTime = 0;
    this.#play(SLOW_RATE);
  }

  /** Stop fetching and playing, and free the recording's memory. */
  dispose() {
    this.#download.abort();
    this.#media.onended = this.#media.onerror = this.#media.onplay = null;
    this.pause();
    URL.revokeObjectURL(this.#media.src);
  }

  // A recording that is still being fetched plays once it is here, however often it has been asked to.
  #play(rate) {
    this.#media.playbackRate = this.#media.defaultPlaybackRate = rate;
    this.#awaited = !this.#media.src;
    if (!this.#awaited) this.#media.play().catch(() => {}); // a real failure also raises the error event
    this.#update();
  }

  async #fetch(path, kind, onTrouble) {
    const blob = await download(path, kind, {
      signal: this.#download.signal,
      onProgress: (share) => {
        this.#loaded = share;
        this.#show("loading");
      },
      onFailure: () => {
        this.#show("stalled");
        onTrouble();
      },
    });
    if (!blob || this.#download.signal.aborted) return;
    this.#media.src = URL.createObjectURL(blob);
    if (this.#awaited) this.#play(this.#media.defaultPlaybackRate);
    this.#show(this.#counted ? "played" : "unplayed");
  }

  // A video without a sound track, as most signing is, loses nothing by being muted.
  get #silenced() {
    const media = this.#media;
    const hasSound = media instanceof HTMLAudioElement || media.mozHasAudio || media.webkitAudioDecodedByteCount || media.audioTracks?.length;
    return Boolean(hasSound) && (media.muted || media.volume === 0);
  }

  // At the end of the recording, decide whether the rater has had all of it.
  #judge() {
    const { played, duration } = this.#media;
    if (this.#counted) return;
    if (this.#partlyMuted || this.#silenced) {
      this.#partlyMuted = false;
      this.#media.load(); // makes the browser forget what it has played
      return this.#show("muted");
    }
    let seconds = 0;
    for (let i = 0; i < played.length; i++) seconds += played.end(i) - played.start(i);
    this.#counted = seconds >= ENOUGH * duration;
    this.#show(this.#counted ? "played" : "skipped");
    if (this.#counted) this.#onPlayed();
  }

  // `status` is loading, stalled, broken, unplayed, skipped, muted or played.
  #show(status) {
    this.#controls.status.className = status;
    setText(this.#controls.status, fill(this.#words[`media_${status}`], { percent: Math.floor(100 * this.#loaded) }));
    this.#update();
  }

  #update() {
    const [media, { play, slow, position, unmute }] = [this.#media, this.#controls];
    this.#partlyMuted ||= this.playing && this.#silenced;
    setText(play, this.#words[this.#awaited ? "loading" : this.playing ? "pause" : "play"]);
    play.ariaBusy = this.#awaited;
    slow.classList.toggle("active", (this.playing || this.#awaited) && media.playbackRate !== 1);
    position.disabled = !media.duration;
    position.value = (STEPS * media.currentTime) / media.duration || 0;
    unmute.hidden = !this.#silenced;
  }
}
