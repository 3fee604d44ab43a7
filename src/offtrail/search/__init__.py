"""Return, then explore: search that goes back to the frontier on purpose."""

from offtrail.search.archive import Archive, Entry
from offtrail.search.paths import Path
from offtrail.search.searching import Search
from offtrail.search.settings import SearchSettings

__all__ = ["Archive", "Entry", "Path", "Search", "SearchSettings"]
