import json

import pytest
from snapshots import CASES, FILE, snapshot

STORED = json.loads(FILE.read_text())


@pytest.mark.parametrize("case", CASES)
def test_a_reference_agent_behaves_as_it_did(case):
    """If the change is meant, raise the agent's version and rerun its published entries."""
    found = snapshot(case)
    for name, values in STORED[case].items():
        exact = name in ("cost", "choices")
        assert found[name] == (values if exact else pytest.approx(values, rel=1e-3, abs=1e-6)), name
