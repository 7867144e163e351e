"""Hundreds of versions of three tables, under load, while servers are killed."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import query, rowcall_json, wait_for

SHARDS = 3
IDS = range(90)  # Every reply covers all of these, in each table.
TABLES = ("dense", "numbers", "words")


def keys_of(table, ids):
    if table == "words":
        return [f"word {i}" for i in ids]
    return np.array(ids, np.int64) * (1 if table == "dense" else -7919)


class History:
    """Publishes at random. A row is its id and the version that wrote it."""

    def __init__(self, lab, rng):
        self.path = lab.directory / "repository"
        self.newest = 0
        self.stamps = {}  # By version, table and id. Filled in before a version can be seen.
        self._lab, self._rng = lab, rng
        self._replace(TABLES)

    def step(self):
        kind = self._rng.random()
        tables = self._rng.sample(TABLES, self._rng.randint(1, len(TABLES)))
        if kind < 0.25:
            self._replace(tables)
        elif kind < 0.8:
            self._delta(tables)
        elif kind < 0.95:
            target = self._rng.randint(max(1, self.newest - 30), self.newest)
            self._commit(self.stamps[target], "rollback", target)
        else:
            self._delta(tables)  # So that there is something to fold.
            self._commit({}, "compact")

    def _flags(self, table, ids, keyed):
        rows = np.array([[i, self.newest + 1] for i in ids], np.float32)
        return self._lab.table(table, rows, keys_of(table, ids) if keyed else None)

    def _replace(self, tables):
        flags, changed = ["--shards", self._rng.choice([1, 2, SHARDS])], {}
        for table in tables:
            ids = IDS[:60] if table == "dense" else self._rng.sample(IDS, 60)
            flags += self._flags(table, ids, keyed=table != "dense")
            changed[table] = dict.fromkeys(ids, self.newest + 1)
        self._commit(changed, "publish", *flags)

    def _delta(self, tables):
        flags, changed = ["--delta"], {}
        for table in tables:
            stamps = dict(self.stamps[self.newest][table])
            if table == "dense":
                ids = [*self._rng.sample(list(stamps), 15), *IDS[len(stamps) :][:2]]
            else:
                ids = self._rng.sample(IDS, 20)
                deleted = [ids.pop() for _ in range(5)]
                path = self._lab.directory / f"{table}.deleted.txt"
                path.write_text("".join(f"{key}\n" for key in keys_of(table, deleted)))
                flags += ["--delete", f"{table}={path}"]
                stamps = {i: stamp for i, stamp in stamps.items() if i not in deleted}
            flags += self._flags(table, ids, keyed=True)
            changed[table] = stamps | dict.fromkeys(ids, self.newest + 1)
        self._commit(changed, "publish", *flags)

    def _commit(self, changed, command, *flags):
        self.stamps[self.newest + 1] = self.stamps.get(self.newest, {}) | changed
        self.newest += 1
        assert rowcall_json(command, self.path, *flags)["version"] == self.newest


def read_until(stop, api, history, seen):
    """Checks every row of every reply against the version that the reply names."""
    queries = [query(table, keys_of(table, IDS), on_missing="zeros") for table in TABLES]
    while not stop.wait(0.002):
        reply = api.request(*queries)
        assert reply.version >= seen[-1]
        seen.append(reply.version)
        for table, rows in zip(TABLES, reply.values, strict=True):
            stamps = history.stamps[reply.version][table]
            assert rows.tolist() == [[i, stamps[i]] if i in stamps else [0, 0] for i in IDS]


def kill_one(cluster, rng):
    """Kills a server if its shard has another that is ready, and returns whether it did."""
    shard = rng.randrange(SHARDS)
    replicas = [cluster.server(shard, replica) for replica in range(2)]
    # Each is asked itself, since what others say of it may be from before its restart.
    if not all(any(s.ready and s.address == r.address for s in r.view()) for r in replicas):
        return False
    victim = rng.choice(replicas)
    victim.kill()
    victim.start()
    return True


def test_replies_are_of_one_version_and_never_fail_or_go_back(lab, seed, long):
    rng = random.Random(seed)
    history = History(lab, rng)
    flags = ["--repository", history.path, "--poll-interval", "20ms"]
    cluster = lab.cluster(*flags, shards=SHARDS, replicas=2)
    gateways = [lab.gateway(cluster) for _ in range(2)]
    seen = [[0] for _ in gateways]
    stop = threading.Event()
    kills = 0

    with ThreadPoolExecutor() as pool:
        readers = [
            pool.submit(read_until, stop, gateway.api, history, versions)
            for gateway, versions in zip(gateways, seen, strict=True)
        ]

        def caught_up():
            for reader in readers:
                if reader.done():
                    reader.result()
            return all(versions[-1] == history.newest for versions in seen)

        try:
            while history.newest <= (2000 if long else 200) or kills < 2 * SHARDS:
                history.step()
                if rng.random() < 0.2:
                    kills += kill_one(cluster, rng)
                # The other times, publishing runs ahead of the cluster.
                if rng.random() < 0.5:
                    wait_for(caught_up, f"version {history.newest}")
            wait_for(caught_up, "the last version")
        finally:
            stop.set()
    for reader in readers:
        reader.result()
    assert len(set(seen[0])) > 50
    assert not any("refused" in server.log() for server in cluster.servers)
