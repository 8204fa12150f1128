// The microphone, as a device of device.js. A part is a tenth of a second of 16-bit samples in base64, at the browser's
// own rate. Its times are counted in samples, so each part starts just where the one before has ended.

import { byId } from "../common/dom.js";
import { Refused } from "./network.js";

const QUIETEST_DB = -50; // that the meter shows

export const microphone = ({ hasVoice }) => ({
  name: "microphone",
  // Filters for telephony distort what a model hears. Only the page's own voice must be kept out of it.
  constraints: { audio: { channelCount: 1, echoCancellation: hasVoice, noiseSuppression: false, autoGainControl: false } },
  longestWaitMs: 30000,
  longestGapMs: 1,

  async capture(stream, onPart, signal) {
    const context = new AudioContext();
    signal.addEventListener("abort", () => context.close());
    await context.audioWorklet.addModule(new URL("tap.js", import.meta.url)).catch(() => {
      if (!signal.aborted) throw new Refused("The server does not answer, so the microphone cannot be started. Try again.");
    });
    if (signal.aborted) return;
    const tap = new AudioWorkletNode(context, "tap", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
    let count = 0;
    const time = () => (1000 * count) / context.sampleRate;
    tap.port.onmessage = ({ data: samples }) => {
      const start = time();
      count += samples.length;
      onPart({ start, end: time(), content: btoa(String.fromCharCode(...new Uint8Array(samples.buffer))) });
      const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 1);
      byId("level").value = 1 - (20 * Math.log10(peak / 2 ** 15)) / QUIETEST_DB;
    };
    context.createMediaStreamSource(stream).connect(tap);
  },
});
