import socket
import ssl
import stat
import sys
import uuid

import psutil
import pytest
import trustme

from foundation.open_files import raise_open_file_limit
from tests.support.loopback import free_port
from tests.support.server import run_waybill, state_of, text_of, user_message
from tests.support.waiting import PATIENCE, wait_for
from waybill.locations import SettingsError
from waybill.server.certificates import read_certificate
from waybill.server.listening import StartFailure, listen
from waybill.settings import Settings, TlsSettings


def refusal(folder, *arguments, **env):
    """What a start that must fail says, which must be one line."""
    env = {"WAYBILL_DATA_DIR": str(folder), "WAYBILL_PORT": str(free_port()), "WAYBILL_EGRESS__PUBLIC": "false"} | env
    result = run_waybill("serve", *arguments, env=env, cwd=folder)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ")
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def test_a_start_says_what_to_do_next_and_keeps_the_admin_key_private(server):
    assert f"serving at {server.url}" in server.logs
    assert "waybill agents add" in server.logs
    assert server.admin_key not in server.logs
    assert stat.S_IMODE((server.data_dir / "admin.key").stat().st_mode) == 0o600


def test_health_needs_no_key(server):
    assert [server.http.get(path).status_code for path in ("/healthz", "/readyz", "/")] == [200, 200, 200]


def test_a_trailing_slash_changes_nothing(server):
    assert server.request("GET", "/api/v1/keys/").json().keys() == server.api("GET", "/keys").keys()
    assert server.request("GET", "/nowhere//").status_code == 404


def test_no_auth_serves_local_programs_without_a_key_and_no_web_page(start_server):
    server = start_server(args=["--no-auth"])
    assert server.cli("tasks", "list").returncode == 0
    assert server.http.get("/api/v1/keys").status_code == 200
    assert server.http.get("/api/v1/keys", headers={"Origin": "https://evil.example"}).status_code == 403


def test_an_unknown_path_or_method_gets_problem_details_and_is_not_logged(server):
    for method, path, status in [("GET", "/nowhere?token=hunter2", 404), ("DELETE", "/healthz?token=hunter2", 405)]:
        response = server.request(method, path)
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert "hunter2" not in server.logs


def test_the_open_file_limit_is_raised():
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
    try:
        raise_open_file_limit()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 512
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("setting", ["port", "grpc_port"])
def test_a_taken_port_is_refused_with_the_flag_that_changes_it(setting):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        settings = Settings(**{"port": free_port(), setting: taken.getsockname()[1]})
        with pytest.raises(StartFailure, match=f"is in use.*--{setting.replace('_', '-')}"):
            listen(settings)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    with pytest.raises(StartFailure, match=r"Install Waybill again with `\[grpc\]`"):
        listen(Settings(port=free_port(), grpc_port=free_port()))


def test_a_certificate_with_another_key_is_refused(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    authority.issue_cert("127.0.0.1").private_key_pem.write_to_path(tmp_path / "key.pem")
    with pytest.raises(SettingsError, match="belong together"):
        read_certificate(TlsSettings(certificate=tmp_path / "cert.pem", key=tmp_path / "key.pem"))


def test_no_auth_is_refused_off_loopback(tmp_path):
    assert "loopback only" in refusal(tmp_path, "--no-auth", "--host", "0.0.0.0")


def test_a_second_server_on_one_sqlite_store_is_refused(server):
    assert "Another Waybill process" in refusal(server.data_dir)
    assert (server.data_dir / "address").read_text().strip() == server.url


def test_a_database_that_is_down_is_reported_without_its_password(tmp_path):
    database = f"postgresql://user:hunter2@127.0.0.1:{free_port()}/waybill"
    said = refusal(tmp_path, "--workers", "2", WAYBILL_DATABASE=database, WAYBILL_SECRET_KEY="s" * 32)
    assert "Cannot open the database" in said
    assert "hunter2" not in said


def test_a_data_folder_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    assert "data_dir" in refusal(tmp_path, WAYBILL_DATA_DIR=str(tmp_path / "file/data"))


def test_sigterm_drains_with_a_stream_open_and_the_task_goes_on_after_the_restart(start_server, sdk_agent):
    server, gate = start_server(), uuid.uuid4().hex
    agent = server.register(sdk_agent)
    stream = server.stream(agent, f"slow {gate}")
    task_id = next(stream).data["task"]["id"]
    last = next(event for event in stream if "artifactUpdate" in event.data)

    assert server.stop() == 0  # It is 1 if draining outlasts the ten seconds.
    assert not [event for event in stream if "artifactUpdate" in event.data]  # The stream ends; it is not cut.
    sdk_agent.release(gate)
    server.start()
    rest = [event.data for event in server.subscribe(agent, task_id, after=last.id)]
    assert state_of(rest[-1]["statusUpdate"]) == "completed"
    assert text_of(server.get_task(agent, task_id)) == "before after"
    assert len(sdk_agent.heard(f"slow {gate}")) == 1
    assert "ERROR" not in server.logs


def test_tls_is_served_on_both_ports_under_a_path_prefix(start_server, sdk_agent, tmp_path):
    grpc = pytest.importorskip("grpc")
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    config = """
        public_url = "https://agents.example.com/team/a2a/"
        trusted_proxies = ["127.0.0.0/8"]
        tls = { certificate = "../server.pem", key = "../server.pem" }
    """
    server = start_server(config=config, verify=trusting, grpc=True)
    agent = server.register(sdk_agent)

    for prefix in ("", "/team/a2a"):  # A proxy may strip the prefix or keep it.
        card = server.request("GET", f"{prefix}/agents/{agent}/.well-known/agent-card.json").json()
        assert card["supportedInterfaces"][0]["url"].startswith(f"https://agents.example.com/team/a2a/agents/{agent}")
        body = {"message": user_message("hello")}
        sent = server.request(
            "POST", f"{prefix}/agents/{agent}/message:send", json=body, headers={"A2A-Version": "1.0"}
        )
        assert text_of(sent.json()["task"]) == "hello"
    assert server.cli("send", agent, "hi", env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).stdout == "hi\n"
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE)


def test_workers_share_the_port_are_replaced_outlast_the_database_and_die_with_their_parent(
    start_server, postgres, postgres_url, sdk_agent
):
    server = start_server(database=postgres_url, args=["--workers", 2], grpc=True)
    wait_for(lambda: "serving at" in server.logs, "both workers")
    agent = server.register(sdk_agent)

    def workers():
        return [child for child in psutil.Process(server.process.pid).children() if _listens(child, server.grpc_port)]

    first, second = workers()
    first.kill()
    wait_for(lambda: len(set(workers()) - {first}) == 2, "a new worker")
    assert second in workers()
    assert [text_of(server.send(agent, str(number))) for number in range(6)] == list("012345")

    postgres.stop()
    try:
        wait_for(lambda: server.http.get("/readyz").status_code == 503, "the outage to show")
        assert server.http.get("/healthz").status_code == 200
    finally:
        postgres.start()
    server.wait_until_ready()

    orphans = workers()
    server.kill()
    wait_for(lambda: not any(_listens(worker, server.port) for worker in orphans), "the workers to end")


def _listens(process, port):
    try:
        return any(each.status == "LISTEN" and each.laddr.port == port for each in process.net_connections())
    except psutil.Error:
        return False
