// Shows an item's texts and recordings, and lets one recording play at a time.

import { byId, element } from "../common/dom.js";
import { Player } from "./player.js";

let players = new Map(); // by the position of their panel
let lastStarted;

/**
 * Replace what is on show by `item`, which may be null. `toPlay` lists the positions that must yet be played.
 * `events` has the players' `onPlay`, `onPlayed` (which gets the position) and `onTrouble`.
 */
export function showPanels(item, toPlay, words, events) {
  players.forEach((player) => player.dispose());
  players = new Map();
  const panels = item?.panels ?? [];
  const targets = panels.filter(({ role }) => role === "target");
  const [videos, beside, translations] = [[], [], []];
  panels.forEach((panel, position) => {
    const number = targets.length > 1 && panel.role === "target" ? ` ${targets.indexOf(panel) + 1}` : "";
    const label = panels.length > 1 ? words[panel.role] + number : words.recording;
    if (panel.kind !== "text") {
      const player = new Player({
        kind: panel.kind,
        path: `media/${item.ticket}/${position}`,
        label,
        words,
        counted: !toPlay.includes(position),
        canSlow: panel.kind === "video" && panels.length > 1, // a lone recording is judged for how it sounds
        onPlay: () => {
          lastStarted = player;
          players.forEach((other) => other === player || other.pause());
          events.onPlay();
        },
        onPlayed: () => events.onPlayed(position),
        onTrouble: events.onTrouble,
      });
      players.set(position, player);
    }
    const content = players.get(position)?.nodes ?? [paragraph(panel, words)];
    const column = panel.kind === "video" ? videos : panel.role === "target" ? translations : beside;
    column.push(element("section", { className: "panel" }, element("h2", {}, label), ...content));
  });
  byId("videos").replaceChildren(...videos);
  byId("panels").replaceChildren(...[beside, translations].filter((each) => each.length).map((each) => element("div", {}, ...each)));
  document.body.classList.toggle("with-video", videos.length > 0);
  byId("key-play").hidden = !players.size;
  byId("key-slow").hidden = ![...players.values()].some((player) => player.canSlow);
}

function paragraph({ text, lang, dir }, words) {
  return text ? element("p", { lang, dir }, text) : element("p", { className: "empty" }, words.no_translation);
}

/** Pause what is playing, or go on with what was paused, or play the first of `toPlay`, or else take each in turn. */
export function playOrPause(toPlay) {
  const all = [...players.values()];
  const current = all.find((player) => player === lastStarted && (player.playing || player.halfway));
  (current ?? players.get(toPlay[0]) ?? all[(all.indexOf(lastStarted) + 1) % all.length])?.toggle();
}

/** Replay slowly the video that was played last, or else the first. */
export function replaySlowly() {
  const videos = [...players.values()].filter((player) => player.canSlow);
  (videos.find((player) => player === lastStarted) ?? videos[0])?.replaySlowly();
}
