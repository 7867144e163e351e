"""deploy/quickstart.sh, on the programs that are built already."""

import numpy as np
from harness import ROOT, run

QUICKSTART = ROOT / "deploy/quickstart.sh"


def test_it_serves_a_generated_table():
    assert "Every reply matched" in run(QUICKSTART).stdout


def test_it_serves_the_users_file(lab):
    rows = np.array([[0.5], [71.25]], np.float32)
    assert "71.25" in run(QUICKSTART, lab.save("two rows", rows)).stdout


def test_a_bad_file_is_named(lab):
    assert "nowhere.npy" in run(QUICKSTART, lab.directory / "nowhere.npy", status=1).stderr
