"""TLS and bearer tokens."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from ._errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """How a caller checks servers and proves itself. Files are read again when they change.

    Any `tls_` field turns TLS on. `tls=True` alone trusts gRPC's bundle of public authorities.
    """

    tls: bool = False
    tls_ca_file: str | os.PathLike[str] | None = None
    tls_cert_file: str | os.PathLike[str] | None = None  # With tls_key_file, for mutual TLS.
    tls_key_file: str | os.PathLike[str] | None = None
    tls_server_name: str | None = None  # To expect in place of an address's host.
    token: str | None = field(default=None, repr=False)
    token_file: str | os.PathLike[str] | None = None  # Its first token is sent.

    def __post_init__(self) -> None:
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise InvalidArgumentError("give both tls_cert_file and tls_key_file, or neither")
        if not isinstance(self.token, str | None):
            raise TypeError(f"token must be a str, not {type(self.token).__name__}")
        if self.token is not None and self.token_file is not None:
            raise InvalidArgumentError("give token or token_file, not both")


def uses_tls(credentials: Credentials) -> bool:
    return bool(credentials.tls or credentials.tls_server_name or any(_tls_files(credentials)))


def check_credentials(credentials: object) -> Credentials:
    if not isinstance(credentials, Credentials | None):
        raise TypeError("credentials must be a rowcall.Credentials")
    return credentials or Credentials()


def _tls_files(credentials: Credentials) -> list[str | os.PathLike[str] | None]:
    return [credentials.tls_ca_file, credentials.tls_key_file, credentials.tls_cert_file]


def file_stamps(credentials: Credentials) -> list[tuple[int, int, int]]:
    """Changes when any of the files does."""
    found = map(os.stat, filter(None, [*_tls_files(credentials), credentials.token_file]))
    return [(file.st_ino, file.st_mtime_ns, file.st_size) for file in found]


def channel_credentials(credentials: Credentials) -> grpc.ChannelCredentials | None:
    if not uses_tls(credentials):
        return None
    files = _tls_files(credentials)
    return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))


def call_metadata(credentials: Credentials) -> tuple[tuple[str, str], ...]:
    token = credentials.token
    if credentials.token_file is not None:
        lines = Path(credentials.token_file).read_text("utf-8-sig").splitlines()
        token = next((line for line in map(str.strip, lines) if line and line[0] != "#"), "")
    if token is None:
        return ()
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        where = credentials.token_file or "token"
        raise InvalidArgumentError(f"{where} must hold a token of printable ASCII characters")
    return (("authorization", f"Bearer {token}"),)
