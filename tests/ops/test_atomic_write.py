"""Every writer leaves the old file alone if it fails, and a CSV cell never runs as a formula."""

import csv
import io
import os
import stat

import pytest

from tests.support.samples import HIT, sides
from torchdetmetrics import evaluate
from torchdetmetrics.files import write_coco_results

resource = pytest.importorskip("resource", reason="needs POSIX limits and links")
WRITERS = {
    "table": lambda path: evaluate(*sides([HIT] * 300)).per_image().to_csv(path),
    "report": lambda path: evaluate(*sides([HIT])).save_report(path),
    "results": lambda path: write_coco_results(path, [HIT[0]] * 300, range(300)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_leaves_the_old_file_and_no_other(writer, tmp_path):
    path = tmp_path / "result"
    WRITERS[writer](path)
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="result"):
            WRITERS[writer](path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_links_permissions_and_devices_stay(tmp_path):
    path, link = tmp_path / "real.csv", tmp_path / "link.csv"
    path.touch(0o640)
    link.symlink_to(path)
    text = WRITERS["table"](link)
    assert link.is_symlink() and path.read_bytes() == text.encode() and stat.S_IMODE(path.stat().st_mode) == 0o640
    WRITERS["table"](os.devnull)
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)
    with pytest.raises(FileNotFoundError, match=r"absent.table\.csv"):
        WRITERS["table"](tmp_path / "absent/table.csv")


@pytest.mark.parametrize("blank", ["", " ", "  \t", "\xa0", "\u3000", "\x01", "\ufeff"])
@pytest.mark.parametrize("formula", ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\uff1d1+1"])
def test_a_formula_after_blanks_stays_text(blank, formula):
    text = evaluate(*sides([HIT]), class_names=[blank + formula]).table().to_csv()
    assert [row[0] for row in csv.reader(io.StringIO(text))] == ["class", "all", f"'{blank}{formula}"]
