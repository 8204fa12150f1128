"""Take mmtlb and two_stream through all their steps on the synthetic demo corpus: see docs/results.md."""

import argparse
import json
import shlex
from pathlib import Path

from fairseq_divslt.demo.run import Shell
from fairseq_divslt.demo.signing import write_signing_corpus

SYSTEMS = ("mmtlb", "two_stream")
SPLITS = ("train", "valid", "test")
STAGE_1 = "--criterion multi_ref_cross_entropy --label-smoothing 0.1"
QUICK = "--no-augment --num-workers 0 --no-epoch-checkpoints --log-format json --valid-beam 1 --valid-beam-groups 1"
MBART_SIZES = "--embed-dim 1024 --ffn-embed-dim 4096 --attention-heads 16 --encoder-layers 12 --decoder-layers 12"
_UPDATES_AN_EPOCH = 19  # 147 clips, 8 at a time


class Trial:
    """Draws the demo corpus with its poses in `folder`, and trains on it. `text_model` names a pretrained one."""

    def __init__(self, folder: Path, text_model: str | None) -> None:
        self.folder, self.shell, self.text_model = folder, Shell(folder), text_model
        self.task = f"both --user-dir {self.shell.user_dir} --task diverse_sign_translation"
        if (folder / "both").exists():
            return
        write_signing_corpus(folder / "sign", repeats=1, with_poses=True)
        videos, poses = (" ".join(f"--{split} sign/{split}{end}.csv" for split in SPLITS) for end in ("", "-poses"))
        vocabulary = f"--vocab pretrained --pretrained-text {shlex.quote(text_model)}" if text_model else ""
        self.shell.run(f"divslt prepare table {videos} --lang en --input video {vocabulary} --out video")
        self.shell.run(f"divslt prepare table {poses} --lang en --input pose --skeleton sign/skeleton.json --out poses")
        self.shell.run("divslt join video poses --out both")

    def train(self, name: str, flags: str, rate: float, epochs: int) -> str:
        """Train into the folder `name`, with a learning rate that falls from `rate`, and return the checkpoint."""
        self.shell.run(
            f"fairseq-train {self.task} {QUICK} {flags} --optimizer adam --batch-size 8 --max-epoch {epochs} "
            f"--lr {rate} --lr-scheduler polynomial_decay --total-num-update {epochs * _UPDATES_AN_EPOCH} "
            f"--validate-interval {epochs} --save-interval {epochs} --save-dir {name}"
        )
        return f"{name}/checkpoint_last.pt"

    def score(self, checkpoint: str, search: str = "", scoring: str = "") -> dict[str, float]:
        """Run `checkpoint` on the test split, and return what `divslt score` makes of it."""
        folder = Path(checkpoint).parent
        self.shell.run(
            f"fairseq-generate {self.task} --path {checkpoint} --num-workers 0 {search} --results-path {folder}"
        )
        return dict(
            json.loads(
                self.shell.run(f"divslt score --generated {folder}/generate-test.txt --data both --json {scoring}")
            )
        )

    def learn(self, system: str) -> str:
        """Train the tiny form of `system` in its three steps and by Stage 2, and describe its scores."""
        arch = f"--arch {system}_tiny --head-dim 32 --head-ffn-dim 64"
        recogniser = self.train(f"{system}/1", f"{arch} --step sign_to_gloss --criterion gloss_recognition", 5e-3, 6)
        translator = self.train("gloss-to-text", f"{arch} --step gloss_to_text {STAGE_1}", 5e-3, 15)
        joint = self.train(f"{system}/3", f"{arch} {STAGE_1} --start-from {recogniser}:{translator}", 3e-3, 6)
        last = self.train(f"{system}/4", f"{arch} --criterion max_reward_rl --finetune-from-model {joint}", 5e-5, 1)
        stage_1, stage_2 = (self.score(checkpoint)["bleu_mr"] for checkpoint in (joint, last))
        wer = self.score(last, "--recognise", "--glosses")["wer"]
        return f"BLEU-MR {stage_1:.1f} after Stage 1 and {stage_2:.1f} after Stage 2; word error rate {wer:.1f}"

    def step_at_full_size(self, system: str) -> str:
        """Take one update of the joint step, with every part trained, on one clip. Describe the model and its loss."""
        log = self.shell.run(
            f"fairseq-train {self.task} {QUICK} {STAGE_1} --arch {system} --pretrained-s3d none "
            f"{'' if self.text_model else MBART_SIZES} --optimizer sgd --lr 1e-3 --batch-size 1 --max-update 1 "
            "--required-batch-size-multiple 1 --log-interval 1 --disable-validation --no-save"
        )
        parameters = log.partition("num. shared model params: ")[2].split()[0]
        update = json.loads(log.partition(" | train_inner | ")[2].splitlines()[0])
        return f"{parameters} parameters, loss {update['loss']}, gradient norm {update['gnorm']}"


def main() -> None:
    """Measure the chosen systems, and print a line for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--full-size", action="store_true", help="take one update at the papers' sizes instead")
    parser.add_argument("--pretrained-text", metavar="NAME", help="the text model (default: a new Transformer)")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    trial = Trial(args.out, args.pretrained_text)
    for system in args.only:
        result = trial.step_at_full_size(system) if args.full_size else trial.learn(system)
        print(f"{system} (synthetic data): {result}", flush=True)


if __name__ == "__main__":
    main()
