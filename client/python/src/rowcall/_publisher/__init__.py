"""The second writer of the repository, as docs/repository-format.md defines it."""
