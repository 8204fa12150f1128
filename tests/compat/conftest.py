import pytest
from compat.plain_translator import EVAL_BLEU, TRAIN


@pytest.fixture(scope="session")
def folder(built_once, run):
    """A plain translation model, trained in a folder that does not hold our package."""

    def train(folder):
        for lang in "ab":
            (folder / f"text.{lang}").write_text("".join(f"{lang}{n % 7} {lang}{n % 5}\n" for n in range(50)))
        run("fairseq-preprocess -s a -t b --trainpref text --validpref text --testpref text --destdir bin", folder)
        (folder / "stderr").write_text(run(f"{TRAIN} {EVAL_BLEU} --max-epoch 1", folder, fresh=True).stderr)

    return built_once("plain-translator", train)
