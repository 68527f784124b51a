"""Finds agents from a request in plain words. It all happens in memory, so every database ranks alike."""

from registry.search.engine import Search, open_search
from registry.search.index import Hit, SearchIndex
from registry.search.settings import ModelUnavailable, SearchSettings

__all__ = ["Hit", "ModelUnavailable", "Search", "SearchIndex", "SearchSettings", "open_search"]
