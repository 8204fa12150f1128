"""Runs sign translation and simultaneous translation from start to end, by the real commands, on generated data."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.demo.grammar import EXAMPLE, write_parallel_corpus
from fairseq_divslt.demo.signing import write_recording, write_signing_corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.outputs.events import Captions
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.report import CurvePoint, plot_curves
from fairseq_divslt.storage.outputs import keep_as_backup
from fairseq_divslt.storage.tables import read_table
from fairseq_divslt.web.models import ServedModel, load_models

_SCRIPTS = sysconfig.get_path("scripts")  # has our commands, also where the environment is not activated
_PROGRESS = ("loss", "bleu_mr", "f1_S", "f1_VP")

NOTICE = "All data in this demo is synthetic. Its scores say nothing about real signing or real translation."
PLOT = "simul/quality-latency.png"
_MARKER = "SYNTHETIC.txt"
_RECORDING = "sign/recording.mp4"
_SIGN_MODEL = "sign/stage2/checkpoint_best.pt"
_CHUNKS = (640, 800, 1000, 1200, 1600, 3200)  # milliseconds; the last holds a whole sentence
_TRAINING = "--optimizer adam --num-workers 0 --no-epoch-checkpoints --log-format json"
_DECAY = "--lr-scheduler polynomial_decay --warmup-updates 40"


class Shell:
    """Runs commands in `folder` as a user would. It prints each with its progress, and keeps all output in `log`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "commands.log"
        self._start = time.monotonic()
        # The bare name serves where the package lies beside fairseq, as it does unless it was installed with -e.
        package = Path(__file__).parents[1]
        beside_fairseq = (Path(sysconfig.get_path("purelib")) / package.name).exists()
        self.user_dir = package.name if beside_fairseq else shlex.quote(str(package))

    def say(self, text: str) -> None:
        """Print `text` to standard error, after the time since the demo began."""
        minutes, seconds = divmod(round(time.monotonic() - self._start), 60)
        print(f"\n[{minutes}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    def run(self, command: str) -> str:
        """Run `command`, and return its standard output. If it fails, raise UserError with the end of the log."""
        self._show(command)
        return self._execute(command, {})

    def run_together(self, commands: Iterable[str]) -> None:
        """Run `commands` side by side, on one core each. This suits those that spend most of their time starting."""
        for command in (commands := list(commands)):
            self._show(command)
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            list(pool.map(lambda command: self._execute(command, {"OMP_NUM_THREADS": "1"}), commands))

    def _show(self, command: str) -> None:
        print(f"$ {shlex.join(shlex.split(command))}", file=sys.stderr, flush=True)

    def _execute(self, command: str, settings: dict[str, str]) -> str:
        # The models are tiny, and would only be slowed by starting on every GPU or every core of a large machine.
        limits = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(min(4, os.cpu_count() or 1))}
        path = os.pathsep.join([_SCRIPTS, os.environ.get("PATH", "")])
        environment = {**limits, **os.environ, "PATH": path, **settings}
        lines = []
        with (
            self.log.open("a", encoding="utf-8", buffering=1) as log,
            subprocess.Popen(
                shlex.split(command), cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
            ) as process,
        ):
            log.write(f"$ {command}\n")
            for line in process.stdout or ():
                lines.append(line)
                log.write(line)
                _show_progress(line)
        if process.returncode:
            tail = "\n".join(self.log.read_text(encoding="utf-8").splitlines()[-10:])
            raise UserError(f"{command.split()[0]} failed. The end of {self.log}:\n{tail}")
        return "".join(lines)


def _show_progress(line: str) -> None:
    if report := line.partition(" | valid | ")[2]:
        figures = json.loads(report)
        shown = ", ".join(f"{name} {figures[f'valid_{name}']}" for name in _PROGRESS if f"valid_{name}" in figures)
        print(f"    epoch {figures['epoch']}: validation {shown}", file=sys.stderr, flush=True)


def open_demo(folder: Path) -> Shell:
    """Return a shell that works in `folder`, which must be new, empty, or an earlier demo's, which is backed up."""
    if (folder / _MARKER).exists():
        for part in filter(Path.exists, (folder / "sign", folder / "simul")):
            keep_as_backup(part)
    elif any(not entry.name.startswith(".divslt-") for entry in folder.glob("*")):
        raise UserError(f"{folder} is not empty. Name a new folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text(NOTICE + "\n", encoding="utf-8")
    shell = Shell(folder)
    shell.log.write_text("")
    shell.say(f"{NOTICE}\nThe commands run in {folder}, and log to {shell.log}.")
    return shell


def how_to_serve(folder: Path, chunk_ms: int | None, simul: bool) -> str:
    """Say how to open the demo's sign model, with `chunk_ms`, or its `simul` models on the live page, and what to try.

    The command runs in `folder`, so that the paths of the models and the recording are short.
    """
    models, flags, hints = [], [], []
    if chunk_ms:
        models.append(_SIGN_MODEL)
        flags.append(f"--chunk-ms {chunk_ms}")
        hints.append(f"Drop {_RECORDING} on the page. The sign model knows its stick figures, and no real signer.")
    if simul:
        models.append("simul/translator/checkpoint_best.pt")
        flags.append("--chunk-size 2 --segmenter-checkpoint simul/iclp/checkpoint_best.pt --min-chunk 5")
        hints.append(f'For the text model, type "{EXAMPLE}".')
    command = " ".join([f"cd {shlex.quote(str(folder.absolute()))} && divslt serve", *models, *flags])
    return "\n".join(["To watch the translation arrive in a browser:", f"  {command}", *hints])


def try_the_page(shell: Shell) -> int:
    """Write a video for the live page, and return the shortest chunk with which the page gets most of it right.

    Training does not give the same model on every machine, so no one chunk is always long enough.
    """
    references = write_recording(video := shell.folder / _RECORDING)
    (model,) = load_models([str(shell.folder / _SIGN_MODEL)], "cpu", {})
    right = {}
    for chunk_ms in _CHUNKS:
        captions = _captions(model, chunk_ms, video)
        right[chunk_ms] = sum(caption in known for caption, known in zip(captions, references, strict=False))
        if right[chunk_ms] == len(references):
            break
    best = max(right, key=right.__getitem__)
    shell.say(f"With --chunk-ms {best}, the live page gets {right[best]} of {len(references)} captions right.")
    return best


def _captions(model: ServedModel, chunk_ms: int, video: Path) -> list[str]:
    stream = Stream(model.backend, model.policy(model.choose("local-agreement", chunk_ms)))
    return [sentence.text for sentence in Captions(True, stream.run(*model.kind.read_file(video))).finished]


def sign_demo(shell: Shell) -> None:
    """Draw signing videos, train Stage 1 and Stage 2 on them, and print the top 3 translations and the scores."""
    shell.say("Sign translation, 1 of 4: draw synthetic signing videos, and prepare them")
    write_signing_corpus(shell.folder / "sign")
    shell.run(
        "divslt prepare table --train sign/train.csv --valid sign/valid.csv --test sign/test.csv "
        "--lang en --input video --out sign/data"
    )
    task = f"sign/data --user-dir {shell.user_dir} --task diverse_sign_translation"
    train = f"fairseq-train {task} --arch divslt_tiny --no-augment --batch-size 8 {_TRAINING}"

    shell.say("Sign translation, 2 of 4: Stage 1 learns from all four references of each clip")
    shell.run(
        f"{train} --criterion multi_ref_cross_entropy --label-smoothing 0.1 --reference-strategy grouped "
        f"--lr 2e-3 {_DECAY} --total-num-update 400 --max-epoch 7 --save-dir sign/stage1"
    )
    shell.say("Sign translation, 3 of 4: Stage 2 rewards samples by their best reference")
    shell.run(
        f"{train} --criterion max_reward_rl --rl-samples 4 --finetune-from-model sign/stage1/checkpoint_best.pt "
        "--lr 5e-5 --max-epoch 1 --save-dir sign/stage2"
    )
    shell.say("Sign translation, 4 of 4: the top 3 for unseen sentences, by diverse beam search")
    stages = {"Stage 1": "sign/stage1", "Stage 2": "sign/stage2"}
    shell.run_together(
        f"fairseq-generate {task} --path {stage}/checkpoint_best.pt --beam 5 --diverse-beam-groups 5 "
        f"--diverse-beam-strength 0.5 --nbest 3 --num-workers 0 --results-path {stage}"
        for stage in stages.values()
    )
    generated = read_generated(shell.folder / "sign/stage2/generate-test.txt")
    for number, clip in enumerate(Corpus(shell.folder / "sign/data").clips("test")[:3]):
        ranked = (f"  {rank}. {text}" for rank, text in enumerate(generated[number].hypotheses, 1))
        print(f"\nSigned: {clip.gloss}", *ranked, sep="\n", flush=True)
    for name, stage in stages.items():
        scores = shell.run(f"divslt score --generated {stage}/generate-test.txt --data sign/data")
        print(f"\n{name}, on the synthetic test split:\n{scores}", flush=True)


def simul_demo(shell: Shell) -> dict[str, list[CurvePoint]]:
    """Generate parallel text, train a translator and a label model, and return three policies' scores in SimulEval."""
    shell.say("Simultaneous translation, 1 of 3: generate a verb-medial to verb-final corpus, with its trees")
    write_parallel_corpus(shell.folder / "simul")
    splits = ("train", "valid", "test")
    pairs = " ".join(f"--{split} simul/{split}.en simul/{split}.xx" for split in splits)
    trees = " ".join(f"--{split} simul/{split}.ptb" for split in splits)
    parallel = f"divslt simul prepare {pairs} --source-lang en --target-lang xx --tokenized --out simul/data-bin"
    shell.run_together([parallel, f"divslt simul prepare-trees {trees} --out simul/trees"])
    shell.say("Simultaneous translation, 2 of 3: train a full-sentence translator, and the label model (ICLP)")
    shell.run_together(
        [
            f"fairseq-train simul/data-bin --user-dir {shell.user_dir} --arch transformer --encoder-layers 2 "
            "--decoder-layers 2 --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-attention-heads 4 "
            "--decoder-attention-heads 4 --encoder-normalize-before --decoder-normalize-before --no-scale-embedding "
            f"--dropout 0 --max-tokens 500 --lr 5e-3 {_DECAY} --total-num-update 850 --max-epoch 5 {_TRAINING} "
            "--save-dir simul/translator",
            f"fairseq-train simul/trees --user-dir {shell.user_dir} --task constituent_label_prediction "
            "--arch iclp_lstm --embed-dim 32 --hidden-size 64 --dropout 0 --max-tokens 500 --lr 1e-2 --max-epoch 2 "
            f"{_TRAINING} --save-dir simul/iclp",
        ]
    )
    shell.say("Simultaneous translation, 3 of 3: quality and latency under SimulEval")
    iclp = "--segmenter-checkpoint simul/iclp/checkpoint_best.pt"
    policies = {
        "ICLP": {f"m={m}": f"iclp {iclp} --min-chunk {m}" for m in (1, 5)},
        "Fixed size": {f"f={f}": f"fixed --chunk-size {f}" for f in (3, 7)},
        "Full sentence": {"full": "none"},
    }
    agent = shlex.quote(shell.run("divslt simul agent").strip())
    shell.run_together(
        f"simuleval --agent {agent} --source simul/test.en --target simul/test.xx --mt-checkpoint "
        f"simul/translator/checkpoint_best.pt --segmenter {flags} --no-progress-bar --output simul/runs/{setting}"
        for settings in policies.values()
        for setting, flags in settings.items()
    )
    segmented = shell.run("divslt simul segment --trees simul/test.ptb").splitlines()[:3]
    print("\nChunks by constituent label:", *segmented, sep="\n  ", flush=True)
    curves = {
        name: [_scored(setting, shell.folder / "simul/runs" / setting) for setting in settings]
        for name, settings in policies.items()
    }
    plot_curves(curves, "BLEU", ["LAAL"], shell.folder / PLOT, "Quality against latency (synthetic data)")
    return curves


def _scored(setting: str, output: Path) -> CurvePoint:
    columns = read_table(output / "scores.tsv", ["BLEU", "AL", "LAAL"]).columns
    return CurvePoint(setting, {metric: float(cells[0]) for metric, cells in columns.items()})
