"""Pairwise masks that cancel in the sum over sites.

For each query, each pair of sites derives a seed from its shared secret, and from the seed a stream of
uniform words. The site with the lower number adds the stream, and the other subtracts it.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from desparse.study.config import StudyConfig
from desparse.study.fixed_point import accumulate_words
from desparse.study.keys import PrivateKeys
from desparse.study.messages import SignedMessage
from desparse.study.participants import Participants

_BLOCK_ROW_COUNT = 4096  # fits the CPU cache
_NONCE = bytes(16)  # each seed is the key of only one stream


class SeedGenerator:
    """Derives the seeds that `site` shares with each peer, for one request."""

    def __init__(
        self, keys: PrivateKeys, site: str, participants: Participants, request: SignedMessage
    ) -> None:
        self.site, self.config, peers = site, participants.config, participants.public_keys
        self._secrets = {peer: keys.derive_shared_secret(peers[peer]) for peer in peers if peer != site}
        self._salt = participants.fingerprint.encode()
        self._prefix = f"desparse mask {self.config.study_id} {request.round_number} {request.digest}"

    def derive_seeds(self, query_index: int) -> dict[str, bytes]:
        salt, context = self._salt, f"{self._prefix} {query_index}".encode()
        return {peer: HKDF(SHA256(), 32, salt, context).derive(key) for peer, key in self._secrets.items()}


def add_masks(words: np.ndarray, site: str, seeds: dict[str, bytes], config: StudyConfig) -> None:
    """Add or subtract, in place, the stream that `site` shares with each peer in `seeds`."""
    site_number = config.get_site_number(site)
    streams = [
        (Cipher(ChaCha20(seed, _NONCE), None).encryptor(), site_number > config.get_site_number(peer))
        for peer, seed in seeds.items()
    ]
    for start in range(0, len(words), _BLOCK_ROW_COUNT):
        block = words[start : start + _BLOCK_ROW_COUNT]
        zeros = bytes(block.nbytes)
        for stream, subtract in streams:
            accumulate_words(block, np.frombuffer(stream.update(zeros), "<u8").reshape(block.shape), subtract)
