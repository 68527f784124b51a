"""Finds agents from a request in plain words. Ranking happens in memory, so every database ranks alike."""

from registry.search.engine import Search, open_search
from registry.search.index import Hit
from registry.search.settings import ModelUnavailable, SearchSettings

__all__ = ["Hit", "ModelUnavailable", "Search", "SearchSettings", "open_search"]
