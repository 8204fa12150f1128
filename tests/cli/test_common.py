from fairseq_divslt.cli.common import format_table


def test_a_table_keeps_text_that_looks_like_a_number():
    table = format_table(["", "id", "BLEU"], [["007", "1e3", 7.126], ["True", "0.50", None], ["", "nan", 3]])
    assert table.splitlines() == ["        id  BLEU", "007    1e3  7.13", "True  0.50     -", "       nan     3"]
    assert format_table(["a", "b"], []) == "a  b"
