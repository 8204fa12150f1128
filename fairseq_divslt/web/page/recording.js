// A video file as a source. The server reads it as far as it has played, so that words come as they would live.
// No picture is dropped: if the server is too slow, the video waits for it.

import { Lost, Refused, sleep, withStream } from "./network.js";
import { Player } from "./player.js";

const TICK_MS = 60;
const LONGEST_LEAD_MS = 1500; // of the video over its translation
const BEHIND_MS = 3000; // how long the page says so after the video has had to wait
const MOST_UPLOADS = 3; // that may fail in a row

async function check(file, limits) {
  if (file.size > limits.uploadBytes) {
    const [size, most] = [file.size, limits.uploadBytes].map((bytes) => Math.ceil(bytes / 1e6));
    throw new Refused(`${file.name} has ${size} MB, and the limit is ${most} MB. Use divslt translate --subtitles, or raise --max-upload.`);
  }
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Refused(`${file.name} cannot be read. It may be a folder, or have been moved or changed.`);
  });
}

/** Translate `file` while it plays. Once `hurries()`, the rest is translated as fast as the server can. */
export async function runRecording(run, file, hurries) {
  await check(file, run.state().limits);
  const player = new Player(file);
  let [reached, settled] = [0, 0]; // how far the server has read, and where its last sentence ended
  let [waitedAt, isOpen, failedUploads] = [-Infinity, false, 0];

  function pace() {
    const wanted = isOpen && run.state().phase === "running" && !hurries();
    const leads = player.time - reached > LONGEST_LEAD_MS;
    player.setPlaying(wanted && !leads);
    if (wanted && leads) {
      waitedAt = performance.now();
      run.dispatch("fellBehind");
    }
  }

  // A proxy may cut a large upload off without a word, which looks like a server that is down.
  async function upload(post) {
    await check(file, run.state().limits);
    try {
      const answer = await post(`video?start=${Math.round(settled)}`, file, run.signal);
      failedUploads = 0;
      return answer;
    } catch (error) {
      if (!(error instanceof Lost)) throw new Refused(`${file.name}: ${error.message}`);
      throw ++failedUploads < MOST_UPLOADS ? error : new Refused(`${file.name} could not be uploaded. It may be too large for a proxy.`);
    }
  }

  // Neither an upload nor a pause makes requests, so the server must be told that the stream is still wanted.
  async function send(post) {
    const timer = setInterval(() => post("keep", {}).catch(() => {}), run.state().limits.idleMs / 4);
    await upload(post)
      .then(({ duration }) => play(post, duration))
      .finally(() => clearInterval(timer));
  }

  async function play(post, duration) {
    [reached, player.time, isOpen] = [settled, settled, true];
    run.dispatch("started");
    for (let ended = false; !ended; ) {
      if (!hurries()) await sleep(TICK_MS);
      while (run.state().phase === "paused") await sleep(TICK_MS);
      const hurried = hurries() && run.state().phase === "running";
      const until = hurried || player.hasEnded ? null : player.time;
      const sent = performance.now();
      const update = await post("play", { until, picture: player.needsPictures, ends: run.signal.aborted });
      ({ time: reached, ended } = update);
      if (update.finished.length) settled = update.finished.at(-1).end;
      if (hurried) player.time = reached;
      if (update.picture) player.show(update.picture);
      const delay = hurried ? undefined : performance.now() - sent + Math.max(0, (until ?? 0) - reached);
      const behind = performance.now() - waitedAt < BEHIND_MS;
      run.show({ ...update, delay, behind, progress: duration ? reached / duration : null });
      if (update.problem) throw new Refused(`${file.name}: ${update.problem}`);
    }
  }

  const timer = setInterval(pace, TICK_MS);
  try {
    await withStream(run, "file", send, () => (isOpen = false));
  } finally {
    clearInterval(timer);
    player.close();
  }
}
