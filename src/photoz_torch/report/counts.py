"""Tables of counts, which any catalogue has."""

from collections.abc import Mapping

from photoz_torch.description import Table
from photoz_torch.outputs import Flag


def flags(counts: Mapping[str, int], rows: int) -> Table:
    lines = []
    for flag in Flag:
        if count := counts.get(flag.key, 0):
            name = f"{flag.value} {flag.key}: {flag.meaning}"
            lines.append([name, f"{count:,}", f"{count / rows:.1%}"])
    return Table("Flags", ["", "rows", "share"], lines or [["none", "0", ""]])


def measurements(counts: Mapping[str, Mapping[str, int]]) -> Table:
    """How many values of each kind each magnitude or flux column held."""

    def with_part(whole: int, part: int, which: str) -> str:
        return f"{whole:,} ({part:,} {which})" if part else f"{whole:,}"

    rows = []
    for column, count in counts.items():
        detected = with_part(count["detected"], count["not_positive"], "of flux <= 0")
        undetected = with_part(count["undetected"], count["with_limit"], "with a limit")
        unobserved = with_part(count["unobserved"], count["invalid"], "of no known marker")
        rows.append([column, detected, undetected, unobserved])
    return Table("Measurements", ["column", "detected", "undetected", "unobserved"], rows)
