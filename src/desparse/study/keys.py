"""A site's keys for one study: X25519 for pairwise mask secrets, and Ed25519 for signatures."""

from dataclasses import dataclass
from secrets import token_hex
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from desparse.data.storage import StoredRecord
from desparse.exceptions import InputError
from desparse.study.messages import SignedMessage


@dataclass(frozen=True, repr=False)  # a traceback must not show a private key
class _HexKeys(StoredRecord):
    exchange_key: Annotated[str, "exchange"]
    signing_key: Annotated[str, "signing"]


class PublicKeys(_HexKeys):
    def verify_signature(self, message: SignedMessage) -> None:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.signing_key))
            key.verify(message.signature, bytes.fromhex(message.digest))
        except InvalidSignature, ValueError:
            raise InputError(
                f"{message.name} was altered or forged: it is not signed with the key that site "
                f"{message.site!r} joined with. That site must repeat 'respond'."
            ) from None


class PrivateKeys(_HexKeys):
    @classmethod
    def generate(cls) -> Self:
        """Any 32 random bytes are a valid key for both curves."""
        return cls(token_hex(32), token_hex(32))

    @property
    def public_keys(self) -> PublicKeys:
        keys = self._load_exchange_key(), self._load_signing_key()
        return PublicKeys(*(key.public_key().public_bytes_raw().hex() for key in keys))

    def sign_digest(self, digest: bytes) -> bytes:
        return self._load_signing_key().sign(digest)

    def derive_shared_secret(self, peer: PublicKeys) -> bytes:
        peer_key = X25519PublicKey.from_public_bytes(bytes.fromhex(peer.exchange_key))
        return self._load_exchange_key().exchange(peer_key)

    def _load_exchange_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(bytes.fromhex(self.exchange_key))

    def _load_signing_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.signing_key))
