import math

from fairseq_divslt.simul.sweep import report


def test_curves_name_their_unit_and_leave_out_undefined_lags(monkeypatch, tmp_path):
    figures = []
    monkeypatch.setattr(report, "save_plot", lambda figure, path: figures.append(figure))
    curves = {
        "Full sentence": [report.CurvePoint("", {"BLEU": 30, "YAAL": math.nan})],
        "Fixed": [report.CurvePoint(str(lag), {"BLEU": bleu, "YAAL": lag}) for lag, bleu in ((4, 25), (2, 20))],
    }
    report.plot_curves(curves, "BLEU", ["YAAL"], tmp_path / "plot.png", unit="seconds")
    (axes,) = figures[0].axes
    full, level, fixed = (line.get_xydata().tolist() for line in axes.lines)
    assert (full, level[0][1], fixed) == ([], 30, [[2, 20], [4, 25]])
    assert axes.get_xlabel() == "YAAL, in seconds"
