"""The file that -fstack-usage writes. Each line is LOCATION:FUNCTION, a tab, the frame's size, a tab and its kind."""

import re

_ENTRY = re.compile(rb"^(.*):([^:\t\n]*)(\t\d+\t[a-z,]+)$", re.MULTILINE)


def parse_locations(report: bytes) -> dict[bytes, bytes]:
    return {function: location for location, function, _ in _ENTRY.findall(report)}


def add_locations(report: bytes, locations: dict[bytes, bytes], source: bytes) -> bytes:
    """Give each function in `report` its entry in `locations`, or else `source`. Bitcode has only a module's name."""

    def locate_entry(entry: re.Match[bytes]) -> bytes:
        # A pass names a copy of a function FUNCTION.SUFFIX.
        location = locations.get(entry[2]) or locations.get(entry[2].partition(b".")[0], source)
        return b"%b:%b%b" % (location, entry[2], entry[3])

    return _ENTRY.sub(locate_entry, report)
