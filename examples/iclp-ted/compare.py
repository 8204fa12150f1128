"""Compares each ICLP point of a sweep with fixed chunks under the same commit rule, at the same DAL.

    python compare.py SWEEP REFERENCES CHUNKS

The fixed chunks' BLEU and calls are interpolated between the two sizes whose DAL is nearest on each side. The interval
is from 1,000 paired resamples of the sentences. The translator is called once for each chunk, and CHUNKS has ICLP's.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sacrebleu import BLEU

sweep, references = Path(sys.argv[1]), Path(sys.argv[2]).read_text().splitlines()
count, bleu = len(references), BLEU()
weights = np.vstack([np.ones(count, int), np.random.default_rng(0).multinomial(count, [1 / count] * count, 1000)])


def resampled(folder):
    """Return the point's BLEU, and then that of each resample."""
    outputs = [json.loads(line)["prediction"] for line in (sweep / folder / "instances.log").open()]
    statistics = np.array(bleu._extract_corpus_statistics(outputs, [references]))
    return np.array([bleu._compute_score_from_stats(list(row)).score for row in weights @ statistics])


def calls(folder):
    """Return the mean number of a sentence's chunks."""
    lines = Path(sys.argv[3]).read_text().splitlines()
    if folder.startswith(("iclp", "full")):
        return 1 + folder.startswith("iclp") * np.mean([line.count(" ||| ") for line in lines])
    size = re.search(r"chunk-size-(\d+)|$", folder)[1] or 1
    return np.mean(np.ceil([len(line.replace(" ||| ", " ").split()) / int(size) for line in lines]))


points = pd.read_csv(sweep / "results.tsv", sep="\t").sort_values("dal")
points["folder"] = [folder.removeprefix(f"{sweep}/") for folder in points.folder]
points["calls"] = list(map(calls, points.folder))
print(points[["folder", "bleu", "dal", "calls"]].round(2).to_string(index=False))
for point in points[points.folder.str.startswith("iclp")].itertuples():
    fixed = points[points.folder.str.startswith(point.folder.replace("iclp", "fixed").split("/")[0] + "/")]
    if not fixed.dal.min() <= point.dal <= fixed.dal.max():
        print(f"{point.folder}: no two sizes of fixed chunks lie around its DAL")
        continue
    shares = np.array([np.interp(point.dal, fixed.dal, row) for row in np.eye(len(fixed))])
    theirs = shares @ np.array([resampled(folder) for folder in fixed.folder])
    lead = resampled(point.folder) - theirs
    low, high = np.percentile(lead[1:], [2.5, 97.5])
    print(
        f"{point.folder}: at a DAL of {point.dal:.2f}, fixed chunks have {theirs[0]:.2f} BLEU from "
        f"{shares @ fixed.calls:.1f} calls, and ICLP leads by {lead[0]:+.2f} [{low:.2f}, {high:.2f}]"
    )
