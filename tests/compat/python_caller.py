"""A user's program, written against release 0.1. It must go on working as it is.

Usage: python_caller.py publish REPOSITORY
       python_caller.py call REPOSITORY ADDRESS TOKEN
"""

import asyncio
import sys
import time

import numpy as np
import pytest
import rowcall

ROWS = np.random.default_rng(0).random((100, 8), np.float32)
IDS = np.arange(100) * 2**40 - 7
WORDS = [f"wörd {i}" for i in range(100)]


def publish(repository):
    tables = {
        "plain": ROWS,
        "ids": rowcall.Keyed(IDS, ROWS + 1),
        "words": rowcall.Keyed(WORDS, ROWS + 2),
    }
    rowcall.publish(repository, tables)


def look_up(client):
    assert client.describe().table("words").rows == 100
    assert (client.lookup("plain", [[3, 1], [4, 99]]) == ROWS[[[3, 1], [4, 99]]]).all()
    assert (client.lookup("ids", IDS[::-1]) == ROWS[::-1] + 1).all()
    # More than the servers take in one request.
    many = np.arange(2500) % 100
    assert (client.lookup("plain", many) == ROWS[many]).all()

    reply = client.lookup_many(
        {
            "words": rowcall.Query("words", [WORDS[5], "absent"], on_missing="zeros"),
            "bags": rowcall.Query("plain", [1, 2, 3], lengths=[2, 0, 1], combiner="mean"),
        }
    )
    assert (reply.version, list(reply.missing["words"])) == (1, [1])
    assert (reply["words"] == [ROWS[5] + 2, np.zeros(8)]).all()
    np.testing.assert_allclose(reply["bags"], [ROWS[1:3].mean(0), np.zeros(8), ROWS[3]], 1e-6)

    with pytest.raises(rowcall.OutOfRangeError):
        client.lookup("plain", [100])
    with pytest.raises(rowcall.NotFoundError):
        client.lookup("words", ["absent"])
    with pytest.raises(rowcall.ResourceExhaustedError):
        client.lookup("plain", many, lengths=[len(many)], combiner="sum")


def switch_versions(client, watcher, repository):
    with client.snapshot() as snapshot:
        client.lookup("plain", [0])
        rowcall.publish(repository, {"words": rowcall.Keyed(WORDS[:1], -ROWS[:1])}, delta=True)
        while watcher.lookup_many({"row": rowcall.Query("plain", [0])}).version < 2:
            time.sleep(0.05)
        assert (client.lookup("words", WORDS[0]) == ROWS[0] + 2).all()
    assert snapshot.version == 1
    assert (client.lookup("words", WORDS[0], min_version=2) == -ROWS[0]).all()


def call(repository, address, token):
    def connect(kind=rowcall.Client, token=token):
        return kind(address, credentials=rowcall.Credentials(token=token), timeout=60)

    async def look_up_async():
        async with connect(rowcall.AsyncClient) as client:
            return await client.lookup("plain", [7, 8])

    assert (asyncio.run(look_up_async()) == ROWS[7:9]).all()
    with connect(token="wrong") as client, pytest.raises(rowcall.UnauthenticatedError):
        client.lookup("plain", [0])
    with connect() as client, connect() as watcher:
        look_up(client)
        switch_versions(client, watcher, repository)


if __name__ == "__main__":
    {"publish": publish, "call": call}[sys.argv[1]](*sys.argv[2:])
    print(rowcall.__file__)
