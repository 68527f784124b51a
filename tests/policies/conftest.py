import itertools

import pytest

from tests.support.loopback import free_port
from tests.support.server import Server

_numbers = itertools.count()


@pytest.fixture(scope="package")
def ports():
    return {"opa": free_port(), "asking": free_port()}


@pytest.fixture(scope="package")
def gateway(tmp_path_factory, ports):
    """An agent's policy goes by the start of its name."""
    both, asking = 'on = ["send", "result"]', f'url = "http://127.0.0.1:{ports["asking"]}/decide"'
    policies = {
        **{action: f'detect = ["card_number", "secret"]\naction = "{action}"\n{both}' for action in ("redact", "deny")},
        **{action: f'detect = ["card_number"]\naction = "{action}"\n{both}' for action in ("hold", "log")},
        "opa": f'url = "http://127.0.0.1:{ports["opa"]}/v1/data/waybill/decision"\ntimeout_seconds = 30\n{both}',
        "patient": f"{asking}\ntimeout_seconds = 60",
        "closed": f"{asking}\ntimeout_seconds = 0.2",
        "open": f'{asking}\nfail = "open"',
    }
    config = "limits.requests_per_second = 0\n"
    config += "".join(f'[policies.{name}]\nagents = ["{name}-*"]\n{rest}\n' for name, rest in policies.items())
    with Server(tmp_path_factory.mktemp("policies"), config=config, grpc=True) as started:
        yield started


@pytest.fixture
def under(gateway, scripted_agent):
    """Registers the scripted agent under a policy, and gives its name."""
    return lambda policy, **settings: gateway.register(scripted_agent, f"{policy}-{next(_numbers)}", **settings)
