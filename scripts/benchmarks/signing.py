"""Times live captions of signing: from poses over half an hour, and from a video through the pose estimator.

The model is `sign_graph` at its default size, on MediaPipe's points, with a vocabulary of PHOENIX's size. It is trained
for a moment on one sentence, so that its drafts are as long as a real model's. They are made every 320 ms, under local
agreement, and a sentence's end brings three alternatives. The poses are made up: five seconds of signing, one of rest.
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf

import fairseq_divslt
from benchmarks.harness import sized
from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.media.poses.estimator import PoseEstimator
from fairseq_divslt.media.poses.layouts import MEDIAPIPE
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import Event, written
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.stream import Stream

_POSE_RATE = 25
_SIGNING, _CYCLE = 5, 6  # seconds
_WORDS, _VOCABULARY, _BATCH = 14, 2450, 3
_POLICY = {"segmenter": "local-agreement", "chunk_ms": 320, "long_form": True}


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Report the time for a second of signing, with a causal encoder and with one that encodes each prefix again."""
    periods, seconds, updates = sized(args, full=(30, 60, 150), quick=(2, 30, 150), smoke=(1, 1, 0))
    data = _corpus(folder, _POSE_RATE)
    causal = _checkpoint(data, "--streaming", updates)
    report = {"poses, --streaming": _caption_poses(causal, periods, seconds)}
    if args.video:
        report["video through MediaPipe"] = _caption_video(causal, args.video, max(seconds // 2, 1))
    if not args.smoke:  # this replaces the checkpoint
        report["poses, encoded again"] = _caption_poses(_checkpoint(data, "", updates // 5), 1, seconds)
    return report


def _poses(rate: int) -> np.ndarray:
    """Return one cycle as (frames, points, 2), in pixels."""
    noise, times = np.random.default_rng(0), np.arange(_CYCLE * rate) / rate
    poses = noise.normal((320, 150), 15, (len(MEDIAPIPE), 2)) + noise.normal(0, 0.3, (len(times), len(MEDIAPIPE), 2))
    for side, across in (("left", 50), ("right", -50)):
        poses[:, MEDIAPIPE.joint(f"{side}_shoulder")] = 320 + across, 220
        path = np.column_stack([across + 40 * np.sin(6 * times), np.where(times < _SIGNING, 90, 260)])
        poses[:, [MEDIAPIPE.joint(f"{side}_wrist"), *MEDIAPIPE.indices(f"{side}_hand")]] += path[:, None]
    return poses.astype(np.float32)


def _corpus(folder: Path, rate: int) -> Path:
    """Prepare a few clips of one sentence, and one more whose references fill the vocabulary."""
    np.save(folder / "clip.npy", _poses(rate)[: _SIGNING * rate])
    sentence = " ".join(f"word{number}" for number in range(_WORDS))
    rows = [f"{number},clip.npy,{sentence}" for number in range(_BATCH)]
    rows += [f"rest,clip.npy,word{number}" for number in range(_VOCABULARY)]
    (table := folder / "train.csv").write_text("\n".join(["id,clip,text", *rows]))
    settings = PrepareOptions("table", "en", "pose", frame_rate=rate, skeleton="mediapipe")
    prepare_corpus({"train": table}, settings, folder / f"data-{rate}")
    return folder / f"data-{rate}"


def _checkpoint(data: Path, flags: str, updates: int) -> Path:
    """Train on the corpus's first clips for so many `updates`, and save the model."""
    fairseq_divslt.register()
    command = (
        f"--task diverse_sign_translation --arch sign_graph --optimizer adam {flags} "
        "--reference-strategy first --no-augment --max-target-positions 32"
    )
    parsed = options.parse_args_and_arch(options.get_training_parser(), [str(data), *command.split()])
    cfg = convert_namespace_to_omegaconf(parsed)
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    task.load_dataset("train")
    dataset, optimiser = task.dataset("train"), torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(updates):
        dataset.set_epoch(epoch + 1)
        optimiser.zero_grad()
        criterion(model, dataset.collater([dataset[index] for index in range(_BATCH)]))[0].backward()
        optimiser.step()
    state = {"cfg": OmegaConf.to_container(cfg, enum_to_str=True), "model": model.state_dict()}
    history = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    state |= {"optimizer_history": history, "extra_state": {"train_iterator": {"epoch": 1}}}
    torch.save({**state, "args": None, "task_state": task.state_dict()}, path := data.with_suffix(".pt"))
    return path


def _captioner(checkpoint: Path) -> Callable[..., list[Event]]:
    """Return what takes a stream's next input, and finds three alternatives at each sentence's end."""
    stream = Stream(*ModelLoader("cpu").open({"mt_checkpoint": checkpoint, **_POLICY}))

    def push(given: Any, time: float | None = None, last: bool = False) -> list[Event]:
        events = list(stream.push(given, time, last=last))
        for source in [event.source for event in events if event.ending]:
            stream.backend.alternatives(source, 3)
        return events

    return push


def _timed(work: Callable[[], list[Event]], seconds: float) -> dict[str, Any]:
    """Do the `work` for so many `seconds` of signing. It returns the captions."""
    wall, cpu = time.perf_counter(), time.process_time()
    captions = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    pages = Path("/proc/self/statm")  # only Linux has it
    resident = int(pages.read_text().split()[1]) * resource.getpagesize() / 1e6 if pages.exists() else None
    shares = {"share of real time": wall / seconds, "CPU-seconds a second": cpu / seconds}
    counts = {"sentences": sum(bool(one.ending) for one in captions), "words": len(written(captions).split())}
    return {**counts, **shares, "resident MB at the end": resident}


def _caption_poses(checkpoint: Path, periods: int, seconds: int) -> dict[str, Any]:
    """Caption one stream of `periods` times so many `seconds`, and report on the first period and the last."""
    push, cycle = _captioner(checkpoint), _poses(_POSE_RATE)

    def caption(start: int, length: int) -> list[Event]:
        numbers = range(start * _POSE_RATE, (start + length) * _POSE_RATE)
        found = (push(cycle[n % len(cycle)], 1000 * n / _POSE_RATE) for n in numbers)
        return [one for captions in found for one in captions]

    caption(0, warming := min(seconds, _CYCLE))  # the first calls of a process are slow
    timings = [_timed(lambda n=n: caption(warming + n * seconds, seconds), seconds) for n in range(periods)]
    return {f"seconds {n * seconds} to {(n + 1) * seconds}": timings[n] for n in sorted({0, periods - 1})}


def _caption_video(checkpoint: Path, path: Path, seconds: int) -> dict[str, Any]:
    """Caption clips that last about so many `seconds`, as `divslt simul translate` does after checking them."""
    backend: Any
    backend, policy = ModelLoader("cpu").open({"mt_checkpoint": checkpoint, **_POLICY})
    stream, clips = Stream(backend, policy), list[Source]()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        clips += stream.kind.read_file(file) if sum(clip.length for clip in clips) < 1000 * seconds else []
    length = sum(clip.length for clip in clips) / 1000

    def timed(pipelined: bool, with_face: bool) -> dict[str, Any]:
        backend.opener.estimator = PoseEstimator(with_face)
        backend.opener.estimator.track().close()  # which loads its models
        timing = _timed(lambda: [event for clip in clips for event in stream.run(clip, pipelined=pipelined)], length)
        return {"frames a second": _POSE_RATE / timing["share of real time"], **timing}

    others = {"one stage after another": timed(False, True), "without the face mesh": timed(True, False)}
    return {"seconds": length, **timed(True, True), **others}
