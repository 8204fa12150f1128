// Hands the microphone's samples to microphone.js. It runs in the browser's thread for sound, so a busy page loses none.

registerProcessor(
  "tap",
  class extends AudioWorkletProcessor {
    #part = new Int16Array(Math.round(sampleRate / 10));
    #filled = 0;

    process([[samples = []]]) {
      for (const sample of samples) {
        this.#part[this.#filled++] = Math.round(Math.max(-1, Math.min(1, sample)) * 32767);
        if (this.#filled < this.#part.length) continue;
        this.port.postMessage(this.#part);
        this.#filled = 0;
      }
      return true;
    }
  },
);
