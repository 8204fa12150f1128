// The live page. It holds the one state of machine.js, and joins it to the document and to the sources.

import { byId } from "../common/dom.js";
import { runCamera } from "./camera.js";
import { initialState, transition } from "./machine.js";
import { Refused, connect } from "./network.js";
import { runRecording } from "./recording.js";
import { announce, render } from "./render.js";
import { Take } from "./transcript.js";
import { listenToTyping, runTyping } from "./typing.js";

let state = initialState;
let running = null; // {controller, done}, for the source that runs
let typedTake = null; // it goes on from one line to the next, until the model changes
let hurries = false;

function dispatch(event, detail) {
  const before = state;
  state = transition(state, event, detail);
  if (state !== before) render(state, before);
}

const notify = (message) => dispatch("notify", message);

/** Make a source's link to the page. Its `signal` aborts when the source is to stop, and its sentences go to `take`. */
function linkTo(take, signal) {
  let [open, start] = ["", 0]; // the committed text of the open sentence, and when it began
  return {
    signal,
    dispatch,
    stop,
    state: () => state,
    policy: () => ({ policy: state.policy.name, value: state.value }),
    clock: () => take.clock(),

    /** Show the server's answer to some input. */
    show(update) {
      for (const text of [...update.finished.map((sentence) => sentence.text), update.caption.committed]) {
        announce(text.startsWith(open) ? text.slice(open.length) : text);
        open = "";
      }
      [open, start] = [update.caption.committed, update.start];
      for (const sentence of update.finished) take.add(sentence);
      dispatch("translated", update);
    },

    /** Keep the committed words of a sentence whose stream was lost at `time`, as it cannot be finished. */
    breakOff(time) {
      if (open) take.add({ text: open, start, end: time, alternatives: [], note: "broken off" });
      open = "";
    },
  };
}

/** Run a source to its end, by calling `work` with its link to the page. */
function start(detail, take, work) {
  if (state.phase !== "ready") return;
  dispatch("start", detail);
  const controller = new AbortController();
  function onEnd() {
    const isStopped = controller.signal.aborted;
    dispatch("ended", detail.file && take.isEmpty && !isStopped ? `No signing was found in ${detail.file.name}.` : "");
    if (!isStopped) startTyping(); // more may have been typed while the stream was closing
  }
  function onError(error) {
    dispatch("ended", error.message);
    if (!(error instanceof Refused)) throw error;
  }
  running = { controller, done: work(linkTo(take, controller.signal)).then(onEnd, onError) };
}

/** Stop the source that runs, if any, and wait for its last words. */
async function stop() {
  dispatch("stop");
  running?.controller.abort();
  await running?.done;
}

function startCamera() {
  const time = new Date().toTimeString().slice(0, 5);
  start({ source: "camera" }, new Take(`Camera, ${time}`, `camera-${time.replace(":", "")}`, notify), runCamera);
}

async function startFile(file) {
  if (state.model?.reads !== "signing") return notify("This model reads typed text, and no video.");
  await stop();
  hurries = false;
  const take = new Take(file.name, file.name.replace(/\.\w+$/, ""), notify);
  start({ source: "file", file }, take, (run) => runRecording(run, file, () => hurries));
}

function startTyping() {
  if (state.phase !== "ready" || !byId("typed").value || state.model.reads === "signing") return;
  typedTake ??= new Take("Typed", "typed", notify);
  start({ source: "text" }, typedTake, runTyping);
}

function listenToSettings() {
  byId("model").addEventListener("change", async () => {
    await stop();
    typedTake = null;
    dispatch("chooseModel", byId("model").value);
    startTyping();
  });
  byId("policy").addEventListener("change", ({ target }) => dispatch("choosePolicy", target.value));
  byId("value").addEventListener("input", ({ target }) => target.validity.valid && dispatch("chooseValue", target.valueAsNumber));
  byId("value").addEventListener("change", ({ target }) => target.reportValidity());
  byId("value").addEventListener("blur", ({ target }) => (target.value = state.value)); // the box shows what is in force
  byId("settings").addEventListener("submit", (event) => event.preventDefault());
}

function listenToFiles() {
  byId("choose").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    if (target.files.length) startFile(target.files[0]);
    target.value = ""; // or the same file could not be chosen twice
  });
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", kind === "dragover");
      if (kind !== "drop") return;
      if (event.dataTransfer.files.length === 1) startFile(event.dataTransfer.files[0]);
      else notify("Drop one video at a time.");
    });
  }
}

byId("camera").addEventListener("click", startCamera);
byId("again").addEventListener("click", () => startFile(state.file));
byId("stop").addEventListener("click", stop);
byId("pause").addEventListener("click", () => dispatch("pause"));
byId("skip").addEventListener("click", () => {
  hurries = true;
  if (state.phase === "paused") dispatch("pause");
});
listenToSettings();
listenToFiles();
listenToTyping(startTyping);
connect(dispatch).catch((error) => notify(error.message));
