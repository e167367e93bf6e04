"""Where the certificates that model calls trust are found."""

import os

import trustme

from orchestrator.client.certificates import trusted_certificates


def test_ssl_cert_dir_may_list_several_folders(tmp_path, monkeypatch, caplog):
    pems = {tmp_path / name: trustme.CA().cert_pem.bytes().decode().strip() for name in ("one", "two")}
    for folder, pem in pems.items():
        folder.mkdir()
        (folder / "0123abcd.0").write_text(pem)
    monkeypatch.setenv("SSL_CERT_DIR", os.pathsep.join(map(str, [*pems, tmp_path / "absent"])))
    assert set(pems.values()) <= set(trusted_certificates())
    assert "absent" not in caplog.text
