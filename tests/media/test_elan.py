import random
from pathlib import Path
from xml.etree import ElementTree

import pympi
import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.elan import read_elan, write_tiers
from fairseq_divslt.media.subtitles import Cue

# As little as the schema asks for: no schema location, ids without digits, a property without a name, a child first.
SPARE = """<?xml version="1.0" encoding="{encoding}"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2020-01-01T00:00:00Z" VERSION="2.2"><LICENSE>free</LICENSE>
<HEADER MEDIA_FILE="C:\\films\\old.mpg" TIME_UNITS="{unit}"><PROPERTY>x</PROPERTY></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="from" TIME_VALUE="300"/><TIME_SLOT TIME_SLOT_ID="to" TIME_VALUE="600"/>
<TIME_SLOT TIME_SLOT_ID="open"/></TIME_ORDER>
<TIER TIER_ID="Text" PARENT_REF="Signs" LINGUISTIC_TYPE_REF="t"><ANNOTATION>
<REF_ANNOTATION ANNOTATION_ID="text" ANNOTATION_REF="sign"><ANNOTATION_VALUE>雨<!-- c -->です</ANNOTATION_VALUE>
</REF_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="Signs" PARTICIPANT="ana" LINGUISTIC_TYPE_REF="t"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="sign" TIME_SLOT_REF1="from" TIME_SLOT_REF2="to"><ANNOTATION_VALUE/>
</ALIGNABLE_ANNOTATION></ANNOTATION><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="late" TIME_SLOT_REF1="to" TIME_SLOT_REF2="open">
<ANNOTATION_VALUE>LATER</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<CONSTRAINT STEREOTYPE="Included_In"/></ANNOTATION_DOCUMENT>"""


@pytest.mark.parametrize(
    ("unit", "encoding", "start"),
    [("milliseconds", "GB18030", 0.3), ("PAL-frames", "UTF-16", 12), ("NTSC-frames", "UTF-8", 10.01)],
)
def test_a_spare_file_in_each_unit_of_time(tmp_path, unit, encoding, start):
    (path := tmp_path / "a.eaf").write_bytes(SPARE.format(unit=unit, encoding=encoding).encode(encoding))
    (text, signs), (video,) = read_elan(path)
    (cue,) = text.cues
    assert (cue.text, cue.speaker, cue.start, cue.end) == (
        "雨です",
        "ana",
        pytest.approx(start),
        pytest.approx(2 * start),
    )
    assert tmp_path / "old.mpg" in video.paths
    text.check_timed(path)
    with pytest.raises(UserError, match="tier Signs: 'LATER' has no times"):
        signs.check_timed(path)


def test_damage_gives_a_result_or_a_message_that_names_the_file(tmp_path):
    draw, refused, words = random.Random(0), 0, SPARE.format(unit="PAL-frames", encoding="UTF-8").split('"')
    for _ in range(300):
        changed = words.copy()
        changed[draw.randrange(len(words))] = draw.choice([*words[1::2], ""])
        (tmp_path / "a.eaf").write_text('"'.join(changed), "utf-8")
        try:
            read_elan(tmp_path / "a.eaf")
        except UserError as error:
            assert "a.eaf" in str(error)
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize("name", ["out/手話 #1.mp4", "films/100%20 & more.mov"])
def test_a_written_link_is_a_plain_path(tmp_path, name):
    (tmp_path / "out").mkdir()
    write_tiers(path := tmp_path / "out/a.eaf", {"Text": [Cue(1, 2, "x")]}, tmp_path / name)
    link = ElementTree.parse(path).find("HEADER/MEDIA_DESCRIPTOR").attrib
    assert Path(link["MEDIA_URL"].removeprefix("file://")) == tmp_path / name
    assert (path.parent / link["RELATIVE_MEDIA_URL"]).resolve() == read_elan(path)[1][0].paths[0].resolve()
    assert (path.parent / link["RELATIVE_MEDIA_URL"]).resolve() == tmp_path / name


def test_a_real_file_is_read_as_pympi_reads_it(corpora):
    path = corpora / "dgs/elan/1418836-15524810-15550340.eaf"
    document = pympi.Eaf(str(path))
    for tier in read_elan(path)[0]:
        theirs = sorted(annotation[:3] for annotation in document.get_annotation_data_for_tier(tier.name))
        assert [(round(1000 * cue.start), round(1000 * cue.end), cue.text) for cue in tier.cues] == theirs
