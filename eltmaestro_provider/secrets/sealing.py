"""Sealing encrypts a secret that one task leaves in the ledger for the next, under a key that the ledger lacks."""

from __future__ import annotations

import base64
import hmac
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.secrets.finding import secrets_in
from eltmaestro_provider.secrets.masking import MASK, Secrets

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_SEALED = "eltmaestro-sealed:"


@dataclass(frozen=True)
class Sealer:
    """A value that is no secret passes through as it is, and needs no key."""

    secrets: Secrets
    mask_key: Callable[[], str]

    def to_store(self, name: str, text: str) -> str:
        return self._encrypt(text) if self._note_secrets(name, text) or text.startswith(_SEALED) else text

    def from_store(self, name: str, text: str) -> str:
        opened: str = self.unseal(name, text)
        if not self._note_secrets(name, opened) and opened != text:
            self.secrets.add_token(f"${name}", opened)
        return opened

    def seal_if_secret(self, value: Any) -> Any:
        """Seal any JSON that holds a secret or a value from Airflow, provided that the site has a key."""
        texts = [text for text in _texts(value) if not text.startswith(_SEALED)]
        if any(self.secrets.unresolved(text) != text for text in texts):
            with suppress(EltError):
                return self._encrypt({"value": value, "secrets": [t for t in texts if self.secrets.mask(t) != t]})
        return value

    def unseal(self, name: str, stored: Any) -> Any:
        if not (isinstance(stored, str) and stored.startswith(_SEALED)):
            return stored
        opened = self._decrypt(name, stored)
        if isinstance(opened, str):
            return opened
        for secret in opened["secrets"]:
            self.secrets.add(secret, is_guess=True)
        return opened["value"]

    def _encrypt(self, value: Any) -> str:
        return _SEALED + base64.urlsafe_b64encode(self._cipher().encrypt(json.dumps(value).encode(), None)).decode()

    def _decrypt(self, name: str, seal: str) -> Any:
        from cryptography.exceptions import InvalidTag

        try:
            return json.loads(self._cipher().decrypt(base64.urlsafe_b64decode(seal.removeprefix(_SEALED)), None))
        except InvalidTag:
            remedy = "give all workers one [eltmaestro] mask_key, and clear the step that sets it"
            raise EltError(f"the secret ${name} was stored under another mask key", remedy) from None

    def _note_secrets(self, name: str, text: str) -> bool:
        found = list(secrets_in(text, name))
        for secret in found:
            self.secrets.add(secret)
        return bool(found)

    def _cipher(self) -> AESSIV:
        """AES-SIV seals equal texts alike, which a loop needs: it knows its items by value."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return AESSIV(hmac.digest(b"eltmaestro sealed values", self.mask_key().encode(), "sha512"))


def shown_if_unsealed(stored: str) -> str:
    return MASK if stored.startswith(_SEALED) else stored


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value
