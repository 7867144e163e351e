"""Certificates for tests, made with the openssl commands that docs/guides/security.md gives."""

from dataclasses import dataclass
from pathlib import Path

import grpc
from harness import run

_NEW = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


@dataclass
class Identity:
    cert: Path
    key: Path

    @property
    def flags(self):
        return ["--tls-cert", self.cert, "--tls-key", self.key]


class Authority:
    def __init__(self, directory):
        directory.mkdir()
        self.cert, self._key = directory / "ca.crt", directory / "ca.key"
        run(*_NEW, "-subj", f"/CN={directory.name}-ca", "-keyout", self._key, "-out", self.cert)

    def issue(self, stem="tls", names="IP:127.0.0.1", days=90):
        made = Identity(self.cert.with_name(f"{stem}.crt"), self.cert.with_name(f"{stem}.key"))
        run(
            *_NEW,
            *("-days", days, "-subj", f"/CN={stem}", "-keyout", made.key, "-out", made.cert),
            *("-CA", self.cert, "-CAkey", self._key),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )
        return made

    def credentials(self, identity=None):
        """For a client that trusts this authority, and presents `identity`."""
        pair = (identity.key.read_bytes(), identity.cert.read_bytes()) if identity else ()
        return grpc.ssl_channel_credentials(self.cert.read_bytes(), *pair)
