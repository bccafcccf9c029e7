"""Certificates for a Nimbus with TLS: Java's stores for the server, PEM files for pyshell."""

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, load_pem_private_key, pkcs12

PASSWORD = "for-tests"


def write_certificates(folder):
    """Writes ca.pem, client.pem, client.key and server.pem, and returns the settings that Nimbus needs."""
    authority = trustme.CA()
    server, client = authority.issue_cert("localhost"), authority.issue_cert("client", common_name="client")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    server.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    root = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = load_pem_private_key(server.private_key_pem.bytes(), None)
    certificate = x509.load_pem_x509_certificate(server.cert_chain_pems[0].bytes())
    encryption = BestAvailableEncryption(PASSWORD.encode())
    stores = {
        "keystore": pkcs12.serialize_key_and_certificates(b"nimbus", key, certificate, [root], encryption),
        "truststore": pkcs12.serialize_java_truststore([pkcs12.PKCS12Certificate(root, b"ca")], encryption),
    }
    settings = {}
    for name, data in stores.items():
        (folder / f"{name}.p12").write_bytes(data)
        settings[f"nimbus.thrift.tls.server.{name}.path"] = str(folder / f"{name}.p12")
        settings[f"nimbus.thrift.tls.server.{name}.password"] = PASSWORD
    return settings
