// Plays the phrases that the server's voice has spoken, one after another.

import { byId } from "../common/dom.js";

const waiting = []; // the addresses of phrases, of which the first is being played

/** Browsers keep a page silent until the user has clicked on it, or pressed a key. */
export const maySound = () => navigator.userActivation?.hasBeenActive ?? true;

/** Say `phrase`, which is WAV in base64, once the earlier ones have been heard. */
export function say(phrase) {
  const bytes = Uint8Array.from(atob(phrase), (byte) => byte.charCodeAt());
  if (waiting.push(URL.createObjectURL(new Blob([bytes], { type: "audio/wav" }))) === 1) playFirst();
}

/** Fall silent, and forget what was still to be said. */
export function hush() {
  byId("voice").pause();
  waiting.splice(0).forEach(URL.revokeObjectURL);
}

function playFirst() {
  const [audio, src] = [byId("voice"), waiting[0]];
  function next() {
    if (waiting[0] !== src) return;
    URL.revokeObjectURL(waiting.shift());
    if (waiting.length) playFirst();
  }
  Object.assign(audio, { src, onended: next, onerror: next }).play().catch(next);
}
