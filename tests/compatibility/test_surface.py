"""A program written against one release keeps working in the next."""

import re

from tests.compatibility.surface import current, pinned


def test_nothing_public_is_lost_or_added_by_accident():
    now, promised = current(), pinned()
    required = {re.sub(r" = .*\)$", ")", line) for line in now}  # an argument may gain a default
    assert sorted(promised - now - required) == [], "Programs rely on these. Put them back."
    assert sorted(now - promised) == [], "Make these private, or run `python -m tests.compatibility.surface`."
