"""What is retried, what is said at once, and how."""

import threading
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.sources import hub_access
from eigenhouse.ingest.sources.hub_access import RETRY_WAITS, Repo, ask_hub
from eigenhouse.warehouse import EigenhouseError
from tests.support.model_hub import CUT, DROP
from tests.support.rows import fetch

INGEST = ("ingest", "model", "lab/tiny", "--only", "weights")
FILE = "model.safetensors"


@pytest.fixture(autouse=True)
def pushed(hub, folder):
    hub.push(folder)


@pytest.mark.parametrize("subject", ["info", FILE])
@pytest.mark.parametrize("fault", [429, 500, 503, DROP, CUT])
def test_passing_faults_are_retried(hub, folder, cli, subject, fault):
    hub.faults[subject] = [fault] * 3
    assert cli(*INGEST).code == 0
    assert hub.faults[subject] == []
    ingest_model(folder, only="weights")
    assert fetch("select count(*), count(distinct weights_hash) from checkpoints") == [(2, 1)]


@pytest.mark.parametrize(
    ("headers", "wait"),
    [({"Retry-After": "40"}, 40), ({"RateLimit": '"api";r=0;t=55'}, 56), ({"Retry-After": "99999"}, 330)],
)
def test_a_rate_limit_is_waited_out(hub, cli, waits, headers, wait):
    hub.faults["info"] = [(429, headers)]
    ran = cli(*INGEST)
    assert (ran.code, waits) == (0, [wait])
    assert f"Trying again in {wait} s" in ran.err


@pytest.mark.parametrize(("status", "said"), [(429, "in a few minutes"), (502, "answered 502")])
def test_retries_end(hub, refused, waits, status, said):
    hub.faults["info"] = [status] * 10
    assert said in refused(*INGEST).splitlines()[-1]
    assert waits == list(RETRY_WAITS)


@pytest.mark.parametrize(
    ("subject", "fault", "said"),
    [
        (FILE, (401, {"X-Error-Code": "GatedRepo"}), "hf auth login"),
        (FILE, (402, {"X-Error-Code": "EgressLimitReached"}), "download allowance"),
        (FILE, 403, "token"),
        ("info", (403, {"X-Error-Message": "Access to this resource is disabled."}), "disabled"),
        ("info", (401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "token is valid"),
        ("info", 200, "not JSON"),
        (FILE, 200, "X-Repo-Commit"),
    ],
)
def test_lasting_faults_are_said_at_once(hub, refused, waits, subject, fault, said):
    hub.faults[subject] = [fault]
    assert said in refused(*INGEST)
    assert waits == []


@pytest.mark.parametrize("name", ["lab/tinny", "lab/a--b"])
def test_an_unknown_id(refused, waits, name):
    assert f"{name} is not a path here, nor a model on the Hub" in refused("ingest", "model", name)
    assert waits == []


def test_an_unknown_revision(refused):
    assert "has no revision 'step9'" in refused(*INGEST, "--revision", "step9")


@pytest.mark.parametrize("command", ["model", "sweep"])
def test_no_network_is_said_at_once(hub, refused, waits, command):
    hub.stop()
    assert f"{hub.url} cannot be reached" in refused("ingest", command, hub.repo)
    assert waits == []


@pytest.mark.parametrize("command", ["model", "sweep"])
def test_offline_mode_asks_nothing(hub, refused, monkeypatch, waits, command):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refused("ingest", command, hub.repo)
    assert hub.requests == waits == []


def test_a_network_that_is_lost_is_waited_for(hub, cli, refused, waits):
    cli(*INGEST)
    hub.stop()
    assert "stopped answering" in refused(*INGEST, "--revision", "uncached")
    assert waits == list(RETRY_WAITS)


def test_a_hub_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(hub_access, "FIRST_ANSWER_SECONDS", 0.01)
    answered = threading.Event()
    with pytest.raises(EigenhouseError, match="no answer in time"):
        ask_hub(Repo("lab/tiny"), answered.wait)
    answered.set()


@pytest.mark.parametrize(
    "error", [ConnectionError("Rate limited: 429"), RuntimeError("Task error: File reconstruction error: x")]
)
def test_a_transfer_that_xet_gives_up_is_explained(monkeypatch, refused, error):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))
    assert f"Cannot read lab/tiny at main from the Hub: {error}" in refused(*INGEST)
