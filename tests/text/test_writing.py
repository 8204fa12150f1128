import pytest

from fairseq_divslt.text.normalise import lacks_case, looks_unspaced


@pytest.mark.parametrize(
    ("texts", "unspaced"),
    [
        (["今天天气很好我们去公园", "明天会下雨，请带上雨伞。"], True),
        (["佢哋用 iPhone 影相", "我 2020 年喺香港住"], True),
        (["วันนี้อากาศดีมาก เราไปสวนกัน"], True),
        (["ខ្ញុំស្រលាញ់អ្នក"], True),
        (["你好", "谢谢"], True),
        (["今天 天气 很 好 我们 去 公园"], False),
        (["วันนี้ อากาศ ดี มาก เรา ไป สวน กัน"], False),
        (["오늘은 날씨가 좋습니다"], False),
        (["Donaudampfschifffahrt", "Wetter"], False),
        (["the sign reads 禁止吸烟 on the door"], False),
        (["", "12"], False),
        ([], False),
    ],
)
def test_unspaced_text_is_told_by_its_script_and_its_spaces(texts, unspaced):
    assert looks_unspaced(texts) == unspaced


def test_only_lower_cased_output_on_cased_references_lacks_case():
    assert lacks_case(["der hund", "die katze"], ["Der Hund", "Die Katze"])
    assert not lacks_case(["der Hund", "die katze"], ["Der Hund", "Die Katze"])
    assert not lacks_case(["der hund"] * 10, ["der hund"] * 9 + ["die USA"])
    assert not lacks_case(["你好", ""], ["OK 你好", "A"])
