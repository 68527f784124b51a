"""A conformant card in each version's shape, to be bent by a test."""

URL = "https://quotes.example/a2a"


def _common():
    return {
        "name": "Quotes",
        "description": "Prices for café supplies",
        "version": "2.1.0",
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "quote", "name": "Quote", "description": "Prices an order", "tags": ["price"]}],
    }


def v1_card(url=URL, binding="JSONRPC", **changes):
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
    return _common() | {"supportedInterfaces": [interface]} | changes


def v03_card(**changes):
    return _common() | {"url": URL, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"} | changes
