"""The only way out of the gateway: HTTP and gRPC behind the egress guard, carrying credentials where they belong."""

from foundation.outbound.client import Fetched, FetchError, HttpClient
from foundation.outbound.pools import Outbound

__all__ = ["FetchError", "Fetched", "HttpClient", "Outbound"]
