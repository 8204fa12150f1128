import json
import shutil

import pytest
from support import QUIET, SIGN
from tiny import SMALL, sign_corpus

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.errors import UserError
from fairseq_divslt.translation import SignTranslator

pytestmark = pytest.mark.fairseq

SEARCHES = {
    None: "--beam 5 --diverse-beam-groups 5 --diverse-beam-strength 0.5",
    0.2: "--consensus 0.2",
}


@pytest.fixture(scope="module", params=["video", "gloss"])
def trained(request, tmp_path_factory, run):
    """A checkpoint whose data folder is gone, its test clips, and what fairseq-generate made of them."""
    folder = tmp_path_factory.mktemp("translate")
    data = sign_corpus(folder, request.param, (6, 2, 3))
    options = "--criterion multi_ref_cross_entropy --optimizer adam --lr 1e-2 --batch-size 2 --max-target-positions 16"
    run(f"fairseq-train data {SIGN} {SMALL} {QUIET} {options} --max-epoch 3", folder)
    checkpoint, expected = folder / "checkpoints/checkpoint_last.pt", {}
    for consensus, flags in SEARCHES.items():
        run(f"fairseq-generate data {SIGN} {QUIET} --path {checkpoint} {flags} --nbest 3 --results-path out", folder)
        expected[consensus] = [s.hypotheses for s in read_generated(folder / "out/generate-test.txt").values()]
    clips = [clip.path or clip.gloss for clip in Corpus(data).clips("test")]
    shutil.rmtree(data)
    return checkpoint, clips, expected


@pytest.mark.parametrize("consensus", SEARCHES)
def test_the_checkpoint_alone_gives_what_fairseq_generate_gave(trained, consensus):
    checkpoint, clips, expected = trained
    found = SignTranslator(checkpoint).translate(clips, consensus=consensus)
    assert [[translation.text for translation in ranked] for ranked in found] == expected[consensus]


def test_the_command(trained, run):
    checkpoint, clips, expected = trained
    (row,) = json.loads(run(f"divslt translate {checkpoint} '{clips[1]}' {SEARCHES[0.2]} --json").stdout)
    assert (row["clip"], [one["text"] for one in row["translations"]]) == (clips[1], expected[0.2][1])


def test_every_bad_clip_is_named(trained):
    checkpoint, clips, _ = trained
    with pytest.raises(UserError, match=r"absent\.mp4.*\n.*lost\.mp4"):
        SignTranslator(checkpoint).translate(["absent.mp4", clips[0], "lost.mp4"])


@pytest.mark.parametrize("trained", ["gloss"], indirect=True)
def test_unknown_glosses_are_named(trained, caplog):
    SignTranslator(trained[0]).translate(["A b XYZZY"], top=1)
    assert "does not know 1 of the glosses, such as XYZZY" in caplog.text
