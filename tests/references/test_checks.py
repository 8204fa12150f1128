import pytest

from fairseq_divslt.references.paraphrase import changed_numbers


@pytest.mark.parametrize(
    ("lang", "original", "paraphrase", "flag"),
    [
        ("de", "minus drei bis plus zwölf grad", "Zwischen -3 und +12 Grad.", ""),
        ("de", "am dreiundzwanzigsten mai", "Am 23. Mai", ""),
        ("de", "drei bis fünf grad", "3-5 Grad", ""),
        ("de", "zwei komma fünf liter", "2,5 Liter", ""),
        ("de", "morgen regen", "Morgen bringt ein Tief Regen.", ""),
        ("de", "ein grad", "1 Grad", ""),
        ("de", "minus ein grad", "Ein Grad", "drops -1"),
        ("de", "minus drei bis vier grad", "Drei Grad unter Null bis vier Grad über Null", ""),
        ("de", "minus drei grad", "Drei Grad", "adds 3; drops -3"),
        ("de", "morgen wird es warm", "Morgen werden es dreißig Grad.", "adds 30"),
        ("de", "null bis sechs grad", "Zwischen null und sechs Grad", ""),
        ("de", "zwei bis zwanzig grad", "Zwischen zwei und zwanzig Grad", ""),
        ("de", "zweiundzwanzig grad", "Zwischen zwei und zwanzig Grad", "adds 2, 20; drops 22"),
        ("de", "minus ein grad", "Bei minus einem Grad", ""),
        ("de", "minus zwölf grad", "Zwölf Grad Minus", ""),
        ("de", "im süden zwölf grad minus zwei im norden", "Im Süden 12, im Norden -2 Grad", ""),
        ("de", "sechzehn bis zwanzig grad", "Von sechszehn bis zur Zwanzig-Grad-Marke", ""),
        ("de", "in den nächsten beiden tagen", "In den nächsten zwei Tagen", ""),
        ("de", "vorsicht glätte", "Achten Sie auf Glätte, darauf muss man achten.", ""),
        ("de", "am siebenten mai", "Am siebten Mai", ""),
        ("de", "am achten mai", "Am 9. Mai", "adds 9; drops 8"),
        ("en", "one hundred and five days", "A 105-day trip", ""),
        ("en", "from five to twenty", "Between twenty and five", ""),
        ("en", "a thousand steps, or 1,000", "1000 steps", ""),
        ("en", "take twenty-one", "Take 12 of them", "adds 12; drops 21"),
        ("en", "take some", "take 1", "adds 1"),
        ("zh", "我 有 １２ 本书", "我一共有十二本书。", ""),
        ("zh", "两个人十分高兴", "他俩千万要高兴", ""),
        ("zh", "只有一个路口", "唯一一个十字路口", ""),
        ("zh", "今天零下五度", "今天5度", "adds 5; drops -5"),
        ("zh", "还有十分钟", "还有3万秒", "adds 30000; drops 10"),
        ("fi", "5 astetta", "6 astetta", "adds 6; drops 5"),
    ],
)
def test_changed_numbers(lang, original, paraphrase, flag):
    assert changed_numbers(original, paraphrase, lang) == flag
