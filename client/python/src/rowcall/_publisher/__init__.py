"""The second writer of the repository, as docs/reference/repository-format.md defines it."""
