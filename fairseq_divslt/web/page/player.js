// Plays a chosen file beside its translation. The server reads more formats than a browser does. For those, a clock
// stands in for the video element, and the server sends pictures to show.

import { byId } from "../common/dom.js";
import { maySound } from "./voice.js";

export class Player {
  #video = byId("video");
  #preview = byId("preview");
  #position = 0; // of the clock, in milliseconds, when it last started or stopped
  #runningSince = null;
  #playable = true;
  #isHeard;

  /** A file that `isHeard` is played with its sound, and needs no picture. */
  constructor(file, isHeard) {
    this.#isHeard = isHeard;
    this.#video.onerror = () => this.#useClock();
    this.#video.onloadeddata = () => {
      const hasPicture = byId("stage").classList.toggle("has-picture", this.#video.videoWidth > 0);
      if (!hasPicture && !isHeard) this.#useClock(); // the browser may play only a video's sound
    };
    this.#video.src = URL.createObjectURL(file);
  }

  #useClock() {
    [this.#position, this.#runningSince, this.#playable] = [this.time, null, false];
    this.#video.pause();
  }

  get needsPictures() {
    return !this.#playable;
  }

  get hasEnded() {
    return this.#playable && this.#video.ended;
  }

  /** How far it has played, in milliseconds. */
  get time() {
    if (this.#playable) return 1000 * this.#video.currentTime;
    return this.#position + (this.#runningSince === null ? 0 : performance.now() - this.#runningSince);
  }

  set time(milliseconds) {
    if (this.#playable) this.#video.currentTime = milliseconds / 1000;
    else [this.#position, this.#runningSince] = [milliseconds, null];
  }

  set volume(share) {
    Object.assign(this.#video, { muted: !(this.#isHeard && maySound()), volume: share });
  }

  setPlaying(playing) {
    if (!this.#playable) [this.#position, this.#runningSince] = [this.time, playing ? performance.now() : null];
    else if (!playing) this.#video.pause();
    else if (this.#video.paused && !this.#video.ended) {
      this.#video.play().catch((error) => error.name === "NotAllowedError" && this.#useClock());
    }
  }

  /** Show a picture from the server, which is JPEG in base64. */
  show(jpeg) {
    Object.assign(this.#preview, { src: `data:image/jpeg;base64,${jpeg}`, hidden: false });
  }

  close() {
    this.#video.onerror = this.#video.onloadeddata = null;
    this.#video.muted = true;
    URL.revokeObjectURL(this.#video.src);
    this.#video.removeAttribute("src");
    this.#video.load();
    byId("stage").classList.remove("has-picture");
    this.#preview.hidden = true;
    this.#preview.removeAttribute("src");
  }
}
