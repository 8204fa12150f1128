import pytest

from fairseq_divslt.metrics import plots
from fairseq_divslt.metrics.comparison import compare
from fairseq_divslt.metrics.diverse import SemanticMetric, gather
from fairseq_divslt.storage.figures import save_plot

REFERENCES = [["a b c d e"], ["f g h i j"]]
SYSTEMS = {
    "search: 0.1": [["a b c d e", "a b c d x"], ["f g h i j", "f g h i"]],
    r"_$\bad$": [["a b c d", "a b c d"], ["f g h x j", "x g h i j"]],
    "search: 0.5": [["a b c d e", "v w x y e"], ["f g h i j", "g h i j"]],
}


@pytest.fixture(scope="module")
def systems():
    length = SemanticMetric("sim", "length", lambda pairs: [len(hypothesis) / 10 for _, hypothesis in pairs])
    statistics = gather(list(SYSTEMS.values()), REFERENCES, "en", semantic=[length])
    return compare(dict(zip(SYSTEMS, statistics, strict=True)), 100)


def test_settings_of_one_search_make_a_curve(systems, tmp_path):
    figure = plots.tradeoff_figure(systems)
    for axes, key in zip(figure.axes, ("rfb_bm", "rfsim_bm"), strict=True):
        places = [[system.scores["pwb"], system.scores[key]] for system in systems]
        assert [line.get_xydata().tolist() for line in axes.lines] == [places[::2], places[1:2]]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["search", r"_$\bad$"]
    save_plot(figure, tmp_path / "plot.png")  # it would fail if the name were read as mathematics


def test_a_line_a_system_by_rank(systems):
    axes = plots.ranks_figure(systems).axes[0]
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[rank, row["bleu_bm"]] for rank, row in enumerate(system.ranks, 1)] for system in systems
    ]


def test_the_confusion_plot_gives_shares_of_each_signs_clips():
    pairs = [("sol", "sol"), ("sol", "mar"), ("sol", "mar"), ("sol", "sol sol"), ("mar", "mar")]
    axes = plots.confusion_figure({"ours": pairs}).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["mar", "sol", "(other)"]
    assert axes.images[0].get_array().tolist() == [[100, 0, 0], [50, 25, 25]]
    many = [(f"{n:03}", f"{n:03}") for n in range(200)] + [("199", "150")]
    shown = [label.get_text() for label in plots.confusion_figure({"ours": many}).axes[0].get_yticklabels()]
    assert len(shown) == 50 and shown[-2:] == ["150", "199"]
