from fairseq_divslt.simul.sweep.timed_references import listed_segments


def test_segments_are_matched_with_the_recordings_of_a_ctm_file_by_name(tmp_path):
    source, listing, target = (tmp_path / name for name in ("talks.ctm", "talks.yaml", "talks.de"))
    source.write_text(";; sorted as text\nted_10 1 0 1 ten\nted_10 1 1 1 times\nted_9 1 0 1 nine\n")
    listing.write_text("- {wav: ted_9.wav, offset: 0, duration: 1}\n- {wav: ted_10.wav, offset: 0, duration: 2}\n")
    target.write_text("neun\nzehn Mal\n")
    assert [talk[0].reference for talk in listed_segments(listing, target, source)] == ["zehn Mal", "neun"]
