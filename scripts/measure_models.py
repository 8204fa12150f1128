"""Train each architecture, and both kinds of pre-training, on the synthetic demo corpus: see docs/results.md."""

import argparse
import json
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.demo.run import Shell
from fairseq_divslt.demo.signing import write_signing_corpus

SMALL = "--cnn small --cnn-slice 0 --frame-size 32 --embed-dim 64 --encoder-layers 2 --decoder-layers 2 --dropout 0.1"
TRANSFORMER = f"{SMALL} --ffn-embed-dim 256 --attention-heads 4"
COMMON = "--no-augment --optimizer adam --num-workers 0 --no-epoch-checkpoints --log-format json"
STAGE_1 = "--criterion multi_ref_cross_entropy --label-smoothing 0.1 --valid-beam 1 --valid-beam-groups 1"
ARCHITECTURES = {  # the flags, the learning rate and the epochs
    "nslt": (f"--arch nslt {SMALL} --clip-norm 5", 1e-2, 10),
    "sign_transformer": (f"--arch sign_transformer {TRANSFORMER}", 2e-3, 7),
    "sign_transformer-ctc": (f"--arch sign_transformer {TRANSFORMER} --ctc-weight 1", 2e-3, 7),
    "tspnet": (f"--arch tspnet {TRANSFORMER}", 2e-3, 7),
    "gaslt": (f"--arch gaslt {TRANSFORMER}", 2e-3, 7),
}
PRETRAINING = {"one-to-one": "first", "one-to-many": "grouped"}


class Trial:
    """Draws and prepares the demo corpus in `folder`, and trains and scores models on it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.shell = folder, Shell(folder)
        self.task = f"sign/data --user-dir {self.shell.user_dir} --task diverse_sign_translation"
        if not (folder / "sign/data").exists():
            write_signing_corpus(folder / "sign")
            splits = " ".join(f"--{split} sign/{split}.csv" for split in ("train", "valid", "test"))
            self.shell.run(f"divslt prepare table {splits} --lang en --input video --out sign/data")
        self.corpus = Corpus(folder / "sign/data")

    def train(self, name: str, flags: str, rate: float, epochs: int) -> str:
        """Run fairseq-train into the folder `name`, with a learning rate that falls from `rate`, and return its log."""
        updates = epochs * -(-len(self.corpus.clips("train")) // 8)
        return self.shell.run(
            f"fairseq-train {self.task} {COMMON} {flags} --batch-size 8 --max-epoch {epochs} --lr {rate} "
            f"--lr-scheduler polynomial_decay --warmup-updates 40 --total-num-update {updates} --save-dir {name}"
        )

    def translation(self, name: str) -> str:
        """Train the architecture `name`, and describe its BLEU-MR on the test clips and on shuffled ones."""
        flags, rate, epochs = ARCHITECTURES[name]
        self.train(name, f"{flags} {STAGE_1}", rate, epochs)
        self.shell.run(
            f"fairseq-generate {self.task} --path {name}/checkpoint_best.pt --beam 5 --diverse-beam-groups 5 "
            f"--diverse-beam-strength 0.5 --num-workers 0 --results-path {name}"
        )
        found = [
            clip.hypotheses[0] for _, clip in sorted(read_generated(self.folder / name / "generate-test.txt").items())
        ]
        # A clip translates alone, so handing each its neighbour's translation is to shuffle the clips.
        return (
            f"BLEU-MR {self._score(name, found):.1f}, on shuffled clips {self._score(name, found[1:] + found[:1]):.1f}"
        )

    def _score(self, name: str, hypotheses: list[str]) -> float:
        references = zip(*(clip.references for clip in self.corpus.clips("test")), strict=True)
        files = {f"{name}/lines-{number}.txt": lines for number, lines in enumerate([hypotheses, *references])}
        for file, lines in files.items():
            (self.folder / file).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        first, *others = files
        return json.loads(self.shell.run(f"divslt score --hyp {first} --ref {' '.join(others)} --lang en --json"))[
            "bleu_mr"
        ]

    def retrieval(self, name: str) -> str:
        """Pre-train in the manner `name`, and describe how many test clips find their own sentence."""
        flags = f"--arch divslt_tiny {TRANSFORMER} --criterion vision_language_pretraining --text-encoder-layers 2"
        flags += f" --reference-strategy {PRETRAINING[name]} --valid-subset valid,test --validate-interval 7"
        last = json.loads(self.train(name, flags, 2e-3, 7).rpartition(" | test | ")[2].splitlines()[0])
        sentences = len({clip.references[0] for clip in self.corpus.clips("test")})
        return f"retrieval {last['test_retrieval']}%, by chance {100 / sentences:.0f}%"


def main() -> None:
    """Measure the chosen models, and print a line for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=[*ARCHITECTURES, *PRETRAINING])
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    trial = Trial(args.out)
    for name in args.only or [*ARCHITECTURES, *PRETRAINING]:
        result = trial.retrieval(name) if name in PRETRAINING else trial.translation(name)
        print(f"{name} (synthetic data): {result}", flush=True)


if __name__ == "__main__":
    main()
