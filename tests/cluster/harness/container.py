"""A memory limit as a container would show it."""

_SHOW_LIMIT = """
mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
echo "$0" | tee /sys/fs/cgroup/memory.max > /sys/fs/cgroup/memory/memory.limit_in_bytes &&
exec "$@"
"""


def told_of_memory(limit):
    """A prefix for Lab.server(). The server sizes itself for `limit` bytes, but nothing kills it,
    so a test compares its peak with the limit, and can say by how much it missed."""
    return ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _SHOW_LIMIT, limit]
