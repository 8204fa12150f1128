// The camera as a source. Pictures wait here while a request is under way. If the server is too slow, the oldest are
// dropped, so that neither the wait nor the memory grows. The transcript marks each gap in what the server has seen.

import { byId } from "../common/dom.js";
import { sleep } from "../common/network.js";
import { Refused, withStream } from "./network.js";

const LONGEST_SIDE = 640; // pixels
const LONGEST_WAIT_MS = 2000; // of a picture, before it is dropped
const LONGEST_GAP_MS = 400; // in the pictures; a longer one may hide a sign

const PROBLEMS = {
  NotAllowedError: "The camera was refused. Allow it in the browser's settings for this page, or choose a video.",
  NotFoundError: "No camera was found. Connect one, or choose a video.",
  NotReadableError: "The camera cannot be started. Another program may be using it.",
};

async function openCamera() {
  if (!navigator.mediaDevices) {
    throw new Refused("Browsers give the camera only to pages on localhost or under https. You can still choose a video.");
  }
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: false, video: { facingMode: "user" } });
  } catch (error) {
    throw new Refused(PROBLEMS[error.name] ?? `The camera cannot be started (${error.message}). You can still choose a video.`);
  }
}

/** Give what `video` shows now, as JPEG in base64. */
function snapshot(video, canvas) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(video.videoWidth, video.videoHeight));
  [canvas.width, canvas.height] = [Math.round(video.videoWidth * scale), Math.round(video.videoHeight * scale)];
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.9).split(",")[1];
}

/** Translate what the camera sees, until the user stops. */
export async function runCamera(run) {
  const opening = openCamera();
  const stopped = new Promise((resolve) => run.signal.addEventListener("abort", () => resolve(null)));
  const switchOff = (camera) => camera.getTracks().forEach((track) => track.stop());
  stopped.then(() => opening.then(switchOff, () => {})); // also if the user allows the camera only after stopping
  const camera = await Promise.race([opening, stopped]);
  if (!camera) return;

  const [video, canvas, began] = [byId("video"), document.createElement("canvas"), performance.now()];
  const { model, limits } = run.state();
  const now = () => performance.now() - began;
  const waiting = [];
  let [seen, unplugged] = [null, false]; // `seen` is the time up to which the transcript accounts for the pictures

  function capture() {
    if (run.signal.aborted || video.readyState < video.HAVE_CURRENT_DATA) return;
    const time = now();
    seen ??= time;
    waiting.push({ time, jpeg: snapshot(video, canvas) });
    while (waiting.length > limits.pictures || time - waiting[0].time > LONGEST_WAIT_MS) waiting.shift();
  }

  async function send(post) {
    run.dispatch("started");
    for (let ends = false; !ends; ) {
      while (!waiting.length && !run.signal.aborted) await sleep(10);
      const pictures = waiting.splice(0);
      ends = run.signal.aborted;
      const update = await post("pictures", { pictures, ends });
      const gaps = [];
      for (const { time } of pictures) {
        if (time - seen > LONGEST_GAP_MS + 1000 / model.pictureRate) gaps.push({ start: seen, end: time });
        seen = time;
      }
      if (gaps.length) run.fellBehind();
      run.show({ ...update, time: seen, gaps, delay: pictures.length ? now() - pictures[0].time : undefined });
    }
  }

  function breakOff() {
    waiting.length = 0;
    run.breakOff((seen = now()));
  }

  camera.getVideoTracks()[0].addEventListener("ended", () => {
    unplugged = true;
    run.stop();
  });
  video.srcObject = camera;
  video.play().catch(() => {}); // it fails only if the camera is stopped first
  const timer = setInterval(capture, 1000 / model.pictureRate);
  try {
    await withStream(run, "camera", send, breakOff);
  } finally {
    breakOff();
    clearInterval(timer);
    switchOff(camera);
    video.srcObject = null;
  }
  if (unplugged) throw new Refused("The camera has stopped. It may have been unplugged.");
}
