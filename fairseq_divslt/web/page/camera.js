// The camera, as a device of device.js. A part is a picture, as JPEG in base64.

import { byId } from "../common/dom.js";

const LONGEST_SIDE = 640; // pixels
const SIGN_MS = 400; // a longer gap in the pictures may hide a sign

function snapshot(video, canvas) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(video.videoWidth, video.videoHeight));
  [canvas.width, canvas.height] = [Math.round(video.videoWidth * scale), Math.round(video.videoHeight * scale)];
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.9).split(",")[1];
}

export const camera = ({ pictureRate }) => ({
  name: "camera",
  constraints: { audio: false, video: { facingMode: "user" } },
  longestWaitMs: 2000,
  longestGapMs: SIGN_MS + 1000 / pictureRate,

  capture(stream, onPart, signal) {
    const [video, canvas, began] = [byId("video"), document.createElement("canvas"), performance.now()];
    video.srcObject = stream;
    video.play().catch(() => {}); // it fails only if the camera is stopped first
    const timer = setInterval(() => {
      const start = performance.now() - began;
      if (video.readyState >= video.HAVE_CURRENT_DATA) onPart({ start, end: start, content: snapshot(video, canvas) });
    }, 1000 / pictureRate);
    signal.addEventListener("abort", () => {
      clearInterval(timer);
      video.srcObject = null;
    });
  },
});
