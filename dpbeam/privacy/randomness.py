"""All randomness of a run, expanded from one secret key."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_LANE_ID_BYTES = 12  # the other 4 bytes of an AES block count that lane's draws


class Lanes:
    """Independent streams of uniform integers, one for each cell that needs noise.

    Draw j of lane i is AES-256 of (lane id, j). So a cell's noise depends on the key, the label
    and that cell's identity alone: not on its neighbours, their order or their rejections.
    """

    def __init__(self, secret: bytes, ids: np.ndarray) -> None:
        self._cipher = Cipher(algorithms.AES(secret), modes.ECB()).encryptor()
        self._blocks = np.zeros((len(ids), 4), "<u4")
        self._blocks[:, :3] = ids

    def __len__(self) -> int:
        return len(self._blocks)

    def below(self, bound: int, lanes: np.ndarray) -> np.ndarray:
        """One exactly uniform integer in [0, bound) from each of `lanes`, which are distinct."""
        if not 0 < bound <= 2**63:
            raise OverflowError("a uniform draw needs a bound between 1 and 2**63")
        if bound == 1:
            return np.zeros(len(lanes), np.int64)
        blocks = self._blocks.take(lanes, axis=0)
        self._blocks[lanes, 3] = blocks[:, 3] + 1
        words = np.frombuffer(self._cipher.update(blocks.tobytes()), "<u8")[::2]
        draws = (words % np.uint64(bound)).astype(np.int64)
        biased = words < np.uint64(2**64 % bound)
        if biased.any():
            draws[biased] = self.below(bound, lanes[biased])
        return draws


class Key:
    """The secret of one run. Each use names itself by a label, and a retry draws the same."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def draw(cls, seed: int | None = None) -> "Key":
        """A key from the operating system or, for tests, from a seed."""
        if seed is None:
            return cls(secrets.token_bytes(32))
        return cls(hashlib.sha256(b"dpbeam seed %d" % seed).digest())

    def __repr__(self) -> str:
        return "Key(secret)"

    def _derive(self, *label: str | int) -> bytes:
        return hmac.digest(self._secret, json.dumps(label).encode(), "sha256")

    @property
    def tag(self) -> str:
        """Tells two keys apart without revealing either."""
        return self._derive("tag").hex()[:32]

    def lanes(self, count: int, *label: str | int) -> Lanes:
        """A lane for each position of a public array."""
        ids = np.zeros((count, 3), "<u4")
        ids[:, :2] = np.arange(count, dtype="<u8").view("<u4").reshape(count, 2)
        return Lanes(self._derive("positions", *label), ids)

    def lanes_by_value(self, values: Sequence[bytes], *label: str | int) -> Lanes:
        """A lane for each of the distinct `values`, whichever worker holds it."""
        salt = self._derive("value ids", *label)
        digests = b"".join(
            hashlib.blake2s(value, key=salt, digest_size=_LANE_ID_BYTES).digest()
            for value in values
        )
        return Lanes(self._derive("values", *label), np.frombuffer(digests, "<u4").reshape(-1, 3))

    def generator(self, *label: str | int) -> np.random.Generator:
        """A fast generator for post-processing, never for noise.

        Its state is a one-way function of the key, so recovering it from published rows tells
        nothing about any noise.
        """
        return np.random.default_rng(int.from_bytes(self._derive("post-processing", *label)))
