// A video or sound file as a source. The server reads it as far as it has played, so that words come as they would live.
// Nothing is dropped: if the server is too slow, or does not answer, the file waits for it.

import { sleep } from "../common/network.js";
import { Refused, withStream } from "./network.js";
import { Player } from "./player.js";

const TICK_MS = 60;
const PAUSED_TICKS = 8; // between the requests that keep a paused video's stream open
const LONGEST_LEAD_MS = { signing: 1500, speech: 4000 }; // of a file over its translation; sound suffers more from a halt
const UNDER_VOICE = 0.2; // the volume of a file while its translation is spoken
const PIECE_BYTES = 1_000_000; // a cut loses no more of an upload, and nginx by default takes no more

/** Send `file` piece by piece, until it is whole or the run is stopped. */
async function upload(run, file, post) {
  for (let sent = 0; !sent || (sent < file.size && !run.signal.aborted); sent += PIECE_BYTES) {
    run.dispatch("uploaded", file.size ? sent / file.size : 0);
    const piece = await file.slice(sent, sent + PIECE_BYTES).arrayBuffer().catch(() => {
      throw new Refused("This cannot be read. It may be a folder, or have been moved or changed.");
    });
    await post("piece", new Blob([piece]));
  }
}

/**
 * Translate `file` while it plays. It takes over from any other source once the server has found it readable.
 * Once `run.hurries()`, the rest is translated as fast as the server can.
 */
export async function runRecording(run, file) {
  const { model, limits: { uploadBytes } } = run.state();
  if (file.size > uploadBytes) {
    const [size, most] = [file.size, uploadBytes].map((bytes) => Math.ceil(bytes / 1e6));
    const command = model.reads === "speech" ? "simul translate" : "translate";
    throw new Refused(`${file.name} has ${size} MB, and the limit is ${most} MB. Use divslt ${command} --subtitles, or raise --max-upload.`);
  }
  let [reached, settled] = [0, 0]; // how far the server has read, and where its last sentence ended
  let [player, duration, isOpen] = [null, null, false];
  const isPaused = () => run.state().phase === "paused";

  function pace() {
    if (!player) return;
    const wanted = isOpen && run.state().phase === "running" && !run.hurries();
    const leads = player.time - reached > LONGEST_LEAD_MS[model.reads];
    player.volume = run.speaks() ? UNDER_VOICE : 1;
    player.setPlaying(wanted && !leads);
    if (wanted && leads) run.fellBehind();
  }

  async function send(post) {
    await upload(run, file, post);
    if (run.signal.aborted) return;
    ({ duration } = await post("load", { start: settled }));
    await run.takeOver();
    if (run.signal.aborted) return;
    if (settled && model.hasRecogniser) run.markGap(settled); // words are recognised late, so the next may lie before it
    player ??= new Player(file, model.reads === "speech");
    [reached, player.time, isOpen] = [settled, settled, true];
    run.dispatch("started", file);
    for (let ended = false; !ended; ) ended = await play(post);
  }

  async function play(post) {
    if (!run.hurries()) await sleep(TICK_MS);
    for (let ticks = 0; isPaused() && ticks < PAUSED_TICKS; ticks++) await sleep(TICK_MS);
    const [hurried, stops] = [run.hurries() && !isPaused(), run.signal.aborted];
    const until = isPaused() ? 0 : hurried || player.hasEnded ? null : player.time;
    const sent = performance.now();
    const update = await post("play", { until, picture: player.needsPictures, ends: stops });
    reached = Math.max(update.time, settled);
    if (update.finished.length) settled = update.finished.at(-1).end;
    if (hurried) player.time = reached;
    if (update.picture) player.show(update.picture);
    const delay = hurried || isPaused() ? undefined : performance.now() - sent + Math.max(0, (until ?? 0) - reached);
    const progress = duration ? reached / duration : null;
    run.show({ ...update, time: reached, duration, isCut: stops || Boolean(update.problem), delay, progress });
    if (update.problem) throw new Refused(update.problem);
    return update.ended;
  }

  const timer = setInterval(pace, TICK_MS);
  try {
    await withStream(run, "file", send, () => (isOpen = false));
  } catch (error) {
    throw error instanceof Refused ? new Refused(`${file.name}: ${error.message}`) : error;
  } finally {
    run.breakOff(duration);
    clearInterval(timer);
    player?.close();
  }
}
