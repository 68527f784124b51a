import os
import re
import tomllib
from pathlib import Path

import pytest

from tests.support.programs import ROOT
from waybill.configuration import load_settings
from waybill.locations import SettingsError, find_data_dir
from waybill.settings import Settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads settings from a file's text, variables and flags. `load.warnings` collects the warnings."""
    for name in [name for name in os.environ if name.startswith("WAYBILL_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)

    def load(text="", env=None, **flags):
        Path("waybill.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        return load_settings(None, flags, load.warnings.append)

    load.warnings = []
    return load


def test_the_defaults_are_safe(load):
    settings = load()
    assert (settings.base_url, settings.no_auth, settings.durability) == ("http://127.0.0.1:8700", False, "power")


def test_flags_override_variables_which_override_the_file(load):
    text = 'port = 1\ngrpc_port = 2\nretention_days = 3\n[egress]\nallow = ["10.0.0.0/8"]\npublic = true'
    env = {"WAYBILL_PORT": "11", "WAYBILL_GRPC_PORT": "12", "WAYBILL_EGRESS__PUBLIC": "false"}
    settings = load(text, env, port=21, grpc_port=None)
    assert (settings.port, settings.grpc_port, settings.retention_days) == (21, 12, 3)
    assert (settings.egress.allow, settings.egress.public) == (["10.0.0.0/8"], False)


def test_a_variable_supplies_the_secret_of_an_agent_in_the_file(load):
    settings = load('[agents.my-agent]\nurl = "http://127.0.0.1:1"', {"WAYBILL_AGENTS__MY-AGENT__AUTH__BEARER": "123"})
    assert settings.agents["my-agent"].auth.bearer.get_secret_value() == "123"


def test_a_file_saved_on_windows_reads_the_same(load):
    text = 'port = 9000\n[limits]\nnesting = 9\n[agents.a]\nurl = "http://127.0.0.1:1"\n'
    assert load("\ufeff" + text.replace("\n", "\r\n")) == load(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prot = 1", "`prot` in waybill.toml is not a setting. Did you mean `port`?"),
        ("[limits]\nnestng = 9", "`limits.nestng` in waybill.toml is not a setting. Did you mean `nesting`?"),
        ("[limits]\nport = 9", "Move `port` above the first [table]"),
        ('[agents.a]\nurl = "http://127.0.0.1:1"\naproval = true', "`agents.a.aproval` in waybill.toml"),
        ('[agents."Not a name"]\nurl = "http://127.0.0.1:1"', "`agents.Not a name` in waybill.toml"),
        ("port = 70000", "`port` in waybill.toml"),
        ("port = ", "waybill.toml is not valid TOML"),
        ("port = 1".encode("utf-16"), "Save it again as UTF-8"),
        ('public_url = "agents.example.com"', "must look like https://"),
        ('admin_key = { env = "NOT_SET_ANYWHERE" }', "names the variable NOT_SET_ANYWHERE, which is not set"),
        ('admin_key = { file = "absent" }', "names the file absent"),
        ('no_auth = true\nhost = "0.0.0.0"', "loopback only"),
        ('no_auth = true\ntrusted_proxies = ["127.0.0.1"]', "behind the proxy"),
        ('no_auth = true\npublic_url = "https://agents.example.com"', "behind the proxy"),
        ("workers = 2", "PostgreSQL"),
        ('workers = 2\ndatabase = "postgresql://127.0.0.1/x"', "WAYBILL_SECRET_KEY"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(load, text, said):
    with pytest.raises(SettingsError, match=re.escape(said)):
        load(text)


@pytest.mark.parametrize("name", ["WAYBILL_PORT", "WAYBILL_LIMITS__NESTING", "WAYBILL_EGRESS__ALLOW", "WAYBILL_LIMITS"])
def test_a_wrong_variable_is_named(load, name):
    with pytest.raises(SettingsError, match=name):
        load(env={name: "many"})


def test_an_unknown_variable_is_only_a_warning(load):
    load(env={"WAYBILL_PROT": "1", "WAYBILL_LIMITS__SIZE": "1", "WAYBILL_URL": "x", "WAYBILL_KEY": "y"})
    assert [warning.split()[0] for warning in load.warnings] == ["WAYBILL_PROT", "WAYBILL_LIMITS__SIZE"]


def test_the_variables_that_kubernetes_adds_do_not_stop_a_start(load):
    assert load(env={"WAYBILL_PORT": "tcp://10.0.0.1:80", "WAYBILL_SERVICE_HOST": "10.0.0.1"}).port == 8700


def test_the_file_may_name_a_variable_or_a_file_for_a_secret(load):
    Path("token").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    text = 'admin_key = { env = "WAYBILL_MINE" }\nsecret_key = { file = "token" }'
    settings = load(text, {"WAYBILL_MINE": "from-a-variable"})
    assert settings.admin_key.get_secret_value() == "from-a-variable"
    assert settings.secret_key.get_secret_value() == "from-a-file"
    assert not load.warnings


def test_paths_in_the_file_are_taken_from_its_folder(load, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/other.toml").write_text('data_dir = "data"')
    settings = load(env={"WAYBILL_CONFIG": "etc/other.toml"})
    assert settings.data_dir == find_data_dir().absolute() == tmp_path / "etc/data"


def test_secrets_are_not_echoed(load):
    text = 'admin_key = "hunter2"\ndatabase = "postgresql://u:hunter2@h/d"\n[agents.a]\nurl = "http://127.0.0.1:1"\n'
    assert "hunter2" not in repr(load(text + 'auth = { bearer = "hunter2" }'))
    for wrong in ('auth = "hunter2"', 'auth = { baerer = "hunter2" }', 'auth = { bearer = "hunter2\\u00e9" }'):
        with pytest.raises(SettingsError) as refusal:
            load(text + wrong)
        assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "base_url"),
    [
        ({"public_url": "HTTPS://Agents.Example.com/Team/"}, "https://agents.example.com/Team"),
        ({"host": "0.0.0.0", "port": 1}, "http://127.0.0.1:1"),
        ({"host": "[::1]", "no_auth": True}, "http://[::1]:8700"),
    ],
)
def test_the_advertised_url_is_one_that_can_be_called(load, given, base_url):
    assert load(**given).base_url == base_url


def _settings_in(schema, definitions, path=""):
    """The dotted name of every setting. NAME stands for a table's own keys."""
    for choice in schema.get("anyOf", [schema]):
        choice = definitions[choice["$ref"].rpartition("/")[2]] if "$ref" in choice else choice
        if "properties" in choice:
            for name, field in choice["properties"].items():
                yield from _settings_in(field, definitions, f"{path}.{name}".lstrip("."))
            return
        if "$ref" in str(entry := choice.get("additionalProperties")) and not path.endswith(".roles"):
            yield from _settings_in(entry, definitions, f"{path}.NAME")
            return
    yield path


def test_the_manual_lists_exactly_the_settings_that_exist():
    schema = Settings.model_json_schema(by_alias=False)
    # Agents and catalogs share the tables `auth` and `signature`, which are described once.
    names = _settings_in(schema, schema["$defs"])
    existing = {re.sub(r"^\w+\.NAME\.(?=auth\.|signature\.)", "", name) for name in names}
    documented, table = set(), ""
    for line in (ROOT / "docs/reference/settings.md").read_text().splitlines():
        if line.startswith("#"):
            table = "".join(f"{name}." for name in re.findall(r"`\[?([\w.]+)\]?`", line))
        documented |= {table + name for name in re.findall(r"^\| `([\w.]+)` \|", line)}
    assert documented == existing


def test_the_manuals_example_is_valid(load):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/reference/settings.md").read_text(), re.DOTALL)[1]
    assert set(load(example, {"SUPPLIER_TOKEN": "x"}).agents) == set(tomllib.loads(example)["agents"])
