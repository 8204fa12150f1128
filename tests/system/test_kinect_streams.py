import runpy

import numpy as np
import pandas as pd
from support import ROOT


def test_a_joined_stream_holds_each_sign_unchanged_at_its_stated_times(tmp_path):
    noise = np.random.default_rng(0)
    clips = {sign: noise.normal(size=(5 + n, 20, 3)).astype(np.float32) for n, sign in enumerate("abcdef")}
    for sign, clip in clips.items():
        np.save(tmp_path / f"{sign}.npy", clip)
    pd.DataFrame({"clip": [f"{sign}.npy" for sign in clips], "text": list(clips)}).to_csv(tmp_path / "test.csv")
    runpy.run_path(str(ROOT / "examples/kinect-streams/join.py"))["main"](tmp_path / "test.csv", tmp_path / "stream")
    stream, signs = np.load(tmp_path / "stream.npy"), pd.read_csv(tmp_path / "stream.csv")
    assert sorted(signs["text"]) == list(clips) != signs["text"].tolist()
    for start, end, sign in signs.itertuples(index=False):
        assert np.array_equal(stream[round(10 * start) : round(10 * end)], clips[sign])
    assert (signs["start"].shift(-1) - signs["end"]).dropna().between(1.79, 4.21).all()
