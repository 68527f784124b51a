"""Card numbers that no other test uses, so that a shared store can be searched for each."""

import base64
import itertools

STREAM = "SendStreamingMessage"
CUT_CARD = "[redacted: card_number]"
_serials = itertools.count(907_315_862_000)


def new_card():
    digits = f"453{next(_serials)}"
    doubled = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(digits))
    return digits + str(-doubled % 10)


def holds(data, card):
    """Its last ten digits, as they are or in base64 at any offset."""
    end = card[-10:].encode()
    return any(form in data for form in (end, *(base64.b64encode(b" " * pad + end)[4:-4] for pad in range(3))))


def reached(agent, card):
    return any(holds(request.body, card) for request in agent.requests)


def is_stored(server, card):
    """In any file of the server's: the database, its log of writes, the blobs, or the log."""
    return any(holds(path.read_bytes(), card) for path in server.folder.rglob("*") if path.is_file())


def sent_text(agent):
    return "".join(part.get("text", "") for part in agent.calls(STREAM)[-1].params["message"]["parts"])


def decisions(server, task):
    return [(each["phase"], each["action"]) for each in server.api("GET", f"/tasks/{task['id']}")["decisions"]]


def reason_of(task):
    return task["metadata"]["waybill"]["terminationReason"]
