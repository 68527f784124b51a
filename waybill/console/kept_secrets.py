"""Carries a typed secret through a refused form. The page holds it only encrypted, and for its caller alone."""

import time

from pydantic import BaseModel, ValidationError

from foundation.vault import UnreadableSecret, Vault

_SECONDS = 3600


class _TypedSecret(BaseModel):
    typed_secret: str
    caller_id: str
    until: float


class KeptSecrets:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def seal(self, caller_id: str, secret: str) -> str:
        kept = _TypedSecret(typed_secret=secret, caller_id=caller_id, until=time.time() + _SECONDS)
        return self._vault.seal(kept.model_dump_json().encode()).decode()

    def open(self, caller_id: str, sealed: str) -> str:
        """Empty if it is too old, or is somebody else's."""
        try:
            kept = _TypedSecret.model_validate_json(self._vault.open(sealed.encode()))
        except (UnreadableSecret, ValidationError):
            return ""
        return kept.typed_secret if kept.caller_id == caller_id and time.time() < kept.until else ""
