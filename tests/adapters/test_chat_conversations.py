"""Telling a retry from a request that is made again, and what is stored to do so."""

import pytest
from sqlalchemy import select

from adapters.completions.conversations import RETRY_US, RequestEnd, RetrySigns, take_request
from adapters.completions.fingerprints import Fingerprints
from adapters.completions.request import read_chat_request
from adapters.completions.store import ChatStore
from foundation.schema import now_us
from gateway.store.maintenance import delete_empty_chats
from gateway.store.tables import chats

FIRST_TRY, SECOND_TRY, UNCOUNTED = RetrySigns(0, False), RetrySigns(1, False), RetrySigns(None, False)


def prints(text="hello", *, key=b"key", caller="ada", agent="shop", **fields):
    request = read_chat_request({"model": "m", "messages": [{"role": "user", "content": text}], **fields}, "")
    return Fingerprints(key, caller, agent, request, "")


@pytest.mark.parametrize(
    ("end", "signs", "age", "joins"),
    [
        (None, FIRST_TRY, 1, False),
        (None, SECOND_TRY, 1, True),
        (None, UNCOUNTED, 1, True),
        (RequestEnd.LEFT, FIRST_TRY, 1, True),
        (RequestEnd.LEFT, UNCOUNTED, RETRY_US, False),
        (RequestEnd.DEFERRED, UNCOUNTED, 1, True),
        (RequestEnd.FAILED, UNCOUNTED, 1, False),
        (RequestEnd.FAILED, SECOND_TRY, 1, True),
        (RequestEnd.REPLIED, UNCOUNTED, 1, False),
        (RequestEnd.REPLIED, SECOND_TRY, RETRY_US, False),
        (RequestEnd.REPLIED, RetrySigns(0, True), RETRY_US, True),
    ],
)
def test_the_same_request_joins_the_earlier_one_only_if_it_is_a_retry(end, signs, age, joins):
    first = take_request([], prints(), FIRST_TRY, 0)
    second = take_request([first._replace(state=first.state.replace(end=end))], prints(), signs, age)
    assert (second.state.message_id == first.state.message_id) is joins


def test_a_fingerprint_depends_on_the_gateways_key_and_on_who_asks_whom():
    others = [prints(key=b"other"), prints(caller="bo"), prints(agent="desk"), prints(user="cy"), prints("bye")]
    assert len({each.asked for each in (prints(), prints(" hello\r\n"), *others)}) == 1 + len(others)


async def test_an_attempt_that_is_given_up_late_does_not_end_its_retry_and_an_empty_chat_is_pruned(database):
    store = ChatStore(database)
    first = await store.begin(prints(), FIRST_TRY)
    await store.begin(prints(), SECOND_TRY)
    await store.ended(first, RequestEnd.FAILED)
    assert (await store.begin(prints(), UNCOUNTED)).context_id == first.context_id

    assert await database.write(lambda connection: delete_empty_chats(connection, first.at)) == 0
    await database.write(lambda connection: delete_empty_chats(connection, now_us()))
    assert await database.read(lambda connection: connection.execute(select(chats)).all()) == []
