from dataclasses import replace
from typing import Any
from dpbeam.algorithms.discovery.public_data import PublicData
from dpbeam.local import frames
PublicLike = Any
def with_public_data(plan, given, cells):
    if given is None: return plan
    rows, header = frames.to_arrow(given)
    return replace(plan, public=PublicData(title="t", header=header, rows=rows))
