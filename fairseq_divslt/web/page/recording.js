// A video file as a source. The server reads it as far as it has played, so that words come as they would live.
// No picture is dropped: if the server is too slow, the video waits for it.

import { Lost, Refused, sleep, withStream } from "./network.js";
import { Player } from "./player.js";

const TICK_MS = 60;
const LONGEST_LEAD_MS = 1500; // of the video over its translation
const BEHIND_MS = 3000; // how long the page says so after the video has had to wait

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
  let [reached, settled, waitedAt, isOpen] = [0, 0, -Infinity, false]; // `settled` is where the last sentence was done

  function pace() {
    const wanted = isOpen && run.state().phase === "running" && !hurries();
    const leads = player.time - reached > LONGEST_LEAD_MS;
    player.setPlaying(wanted && !leads);
    if (wanted && leads) {
      waitedAt = performance.now();
      run.dispatch("fellBehind");
    }
  }

  async function send(post) {
    await check(file, run.state().limits);
    const { duration } = await post(`video?start=${Math.round(settled)}`, file, run.signal).catch((error) => {
      throw error instanceof Lost ? error : new Refused(`${file.name}: ${error.message}`);
    });
    [reached, player.time, isOpen] = [settled, settled, true];
    run.dispatch("started");
    for (let ended = false; !ended; ) {
      const idleSince = performance.now();
      const isHeld = () => run.state().phase === "paused" && performance.now() - idleSince < run.state().limits.idleMs / 4; // or its stream would be closed
      if (!hurries()) await sleep(TICK_MS);
      while (isHeld()) await sleep(TICK_MS);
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
