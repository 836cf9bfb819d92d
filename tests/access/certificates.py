"""Real certificates, made by openssl."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc")


def openssl(*arguments, input=None):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, check=True).stdout


@dataclass
class Authority:
    folder: Path

    def __post_init__(self):
        self.folder.mkdir()
        self.certificate, self._key = self.folder / "ca.crt", self.folder / "ca.key"
        subject = f"/CN={self.folder.name}"
        openssl(
            "req",
            "-x509",
            *NEW_KEY,
            "-subj",
            subject,
            "-keyout",
            self._key,
            "-out",
            self.certificate,
        )

    @property
    def trust(self):
        """The settings of a client that trusts this authority."""
        return {"TRAINRATE_TLS_CA": str(self.certificate)}

    def issue(self, name, valid_for="IP:127.0.0.1", days=2):
        """The settings of a process with a new certificate."""
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        request = openssl(
            *("req", *NEW_KEY, "-subj", f"/CN={name}", "-keyout", key),
            *("-addext", f"subjectAltName={valid_for}"),
        )
        openssl(
            *("x509", "-req", "-copy_extensions", "copy", "-days", days, "-out", certificate),
            *("-CA", self.certificate, "-CAkey", self._key),
            input=request,
        )
        return {"TRAINRATE_TLS_CERT": str(certificate), "TRAINRATE_TLS_KEY": str(key)}
