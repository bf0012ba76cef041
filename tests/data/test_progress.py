import logging
import re
import time

from regionfeat.data.io import progress


def test_a_log_gets_a_line_in_words_even_when_nothing_moves(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0.01)
    with caplog.at_level(logging.INFO, "regionfeat"), progress.progress_bar("images", 5000) as bar:
        for count in (2000, 0):
            time.sleep(0.02)
            bar.update(count)
    assert len(caplog.messages) == 2
    assert all(re.fullmatch(r"2,000 of 5,000 images, [\d.]+/s, \d\d:\d\d left", line) for line in caplog.messages)
