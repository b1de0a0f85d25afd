"""Each leak of `leaks.py` is caught by its check, and no crash stands in for that."""

import os
from dataclasses import replace
from unittest import mock

import pytest

from dpbeam.audit import replay
from dpbeam.audit.findings import Fault
from tests.audit.leaks import FILES, LEAKS, LINES, NOISE, SEVERAL


@pytest.mark.parametrize("name", LEAKS)
def test_it_is_caught(name, audit_of, tmp_path):
    leak = LEAKS[name]
    with mock.patch.dict(os.environ, HOME=str(tmp_path)), leak.plant():
        audit = audit_of(leak.job, thorough=leak.check == LINES)
        if leak.check not in (NOISE, FILES):  # spares the runs in memory, which read no file
            audit.job = replace(audit.job, in_memory=None)
        checks = audit.replay_checks | {NOISE: lambda: replay.check_recording(audit.first)}
        finding = next(checks[leak.check](), None)
    assert finding and finding.fault != Fault.CRASH, finding


def test_a_misread_cell_is_caught_whatever_bin_it_is_in(audit_of):
    leak = LEAKS["numbers_clipped_at_a_percentile"]
    with leak.plant():
        findings = map(str, audit_of(leak.job).replay_checks[SEVERAL]())
        assert any("the same cells of 'age' were read differently" in text for text in findings)
