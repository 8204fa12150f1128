"""What the product makes of the stored things in the working folder, as plain data."""

import json
from pathlib import Path

from fairseq import checkpoint_utils
from support import QUIET, SIGN

from fairseq_divslt.corpora.sign.clips import read_frames
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.label_corpus import read_split
from fairseq_divslt.corpora.text.parallel import source_pipeline
from fairseq_divslt.corpora.text.unit_corpus import read_units
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.references.chat import ReplyStore
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.policies.trained_predictors import load_predictor
from fairseq_divslt.translation import SignTranslator

_TRANSFORMER = "--ffn-embed-dim 8 --attention-heads 2"
SIGN_MODELS = {
    "divslt": ("frames", f"--arch divslt_tiny {_TRANSFORMER} --ctc-weight 1"),
    "nslt": ("glosses", "--arch nslt"),
    "sign-transformer": ("glosses", f"--arch sign_transformer {_TRANSFORMER}"),
    "tspnet": ("glosses", f"--arch tspnet {_TRANSFORMER}"),
    "gaslt": ("glosses", f"--arch gaslt {_TRANSFORMER} --similarity-weight 0"),
}
RESUMED = (
    f"fairseq-train glosses {SIGN} {QUIET} --arch divslt_tiny --embed-dim 8 {_TRANSFORMER} --encoder-layers 1 "
    "--decoder-layers 1 --max-target-positions 16 --criterion multi_ref_cross_entropy --optimizer adam --lr 1e-3 "
    "--batch-size 2 --save-dir resumed"
)
SWEEP = "divslt simul sweep --source test.en --target test.xx --mt-checkpoint wait-k.pt --wait-k 2 --out sweep --json"


def observe(run):
    here, seen = Path(), {}
    for name in ("frames", "glosses"):
        corpus = Corpus(here / name)
        clips = [clip for split in corpus.splits for clip in corpus.clips(split)]
        seen[name] = [[c.id, c.gloss, c.length, *c.authors, *map(corpus.spec.encode, c.references)] for c in clips]
    seen["pixels"] = [int(read_frames(c, range(c.length), 18).sum()) for c in Corpus(here / "frames").clips("train")]
    for name, (data, _) in SIGN_MODELS.items():
        clip = Corpus(here / data).clips("test")[0]
        (found,) = SignTranslator(f"{name}.pt").translate(["clip" if clip.path else clip.gloss], top=1)
        seen[name] = [found[0].text, found[0].score]
    if (here / "poses").exists():  # from format 2 on
        clips = {"sign-graph": "one.npy", "streaming": "one.npy", "two-stream": "clip", "pretrained": "A B"}
        for name, clip in clips.items():
            (found,) = SignTranslator(f"{name}.pt").translate([clip], top=1)
            seen[name] = [found[0].text, found[0].score]
        seen["both"] = [[clip.id, clip.length, clip.poses.length] for clip in Corpus(here / "both").clips("train")]
        seen["pieces"] = Corpus(here / "pieces").spec.encode("a b c")
        seen["poses"] = [len(Corpus(here / "poses").spec.skeleton), Corpus(here / "poses").spec.feature_size]
    if (here / "marked").exists():  # from format 3 on
        ((found,),) = SignTranslator("marked.pt").translate(["G0 G3"], top=1)
        seen["marked"] = [Corpus(here / "marked").spec.encode("¿Wind, then?"), found.text, found.confidence]
    run(f"{RESUMED} --max-update 3", Path.cwd())
    optimiser = checkpoint_utils.load_checkpoint_to_cpu("resumed/checkpoint_last.pt")["last_optimizer_state"]
    seen["resumed"] = int(optimiser["state"][0]["step"])

    words = Path("test.en").read_text().splitlines()[0].split()
    seen["data-bin"] = source_pipeline(here / "data-bin").encode(" ".join(words))
    seen["trees"], seen["units"] = read_split(here / "trees", "valid"), read_units(here / "units", "valid")
    for name in ("iclp-lstm", "iclp-bert", "boundary-bert"):
        seen[name] = load_predictor(Path(f"{name}.pt")).read_sentence(words)
    live = LiveTranslator("wait-k.pt", segmenter="wait-k")
    seen["wait-k"] = [*map(live.read, words[:-1]), live.finish(words[-1])]
    swept = run(SWEEP, Path.cwd())
    assert "2 of 2 points are finished" in swept.stderr
    seen["sweep"] = [[point["bleu"], point["al"]] for point in json.loads(swept.stdout)["results"]]

    run("divslt human export study.db --out ratings.jsonl", Path.cwd())
    seen["ratings"] = [json.loads(line) for line in Path("ratings.jsonl").read_text().splitlines()]
    with Campaign(here / "study.db") as campaign, campaign.transaction() as db:
        seen["media"] = [len(row["content"]) for row in db.execute("SELECT * FROM media")]
    replies = ReplyStore(here / "replies.sqlite")
    seen["replies"] = replies.get("a request").text
    replies.close()
    return json.loads(json.dumps(seen))
