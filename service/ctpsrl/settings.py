"""A server's settings, each read from an environment variable such as `CTPSRL_ADMIN_KEY`."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid


def _path_prefix(given: str) -> str:
    prefix = f"/{given.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/\w[\w.~-]*)*", prefix, re.ASCII):
        raise PydanticCustomError("path", "Give a path of plain names, such as /tools/ctpsrl")
    return prefix


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CTPSRL_", env_ignore_empty=True)

    database_url: str = Field("sqlite:///ctpsrl.db", repr=False)
    admin_key: SecretStr | None = Field(None, min_length=16)
    max_upload_bytes: int = Field(limits.UPLOAD_BYTES, gt=0)
    max_requests: int = Field(1024, gt=0)
    cache_bytes: int = Field(2**30, ge=2**20)
    request_timeout: float = Field(10, gt=0, le=3600)
    database_timeout: float = Field(10, gt=0, le=3600)
    database_connections: int = Field(8, ge=2)
    access_log: bool = True
    session_seconds: int = Field(12 * 3600, gt=0, le=366 * 86400)
    path_prefix: Annotated[str, AfterValidator(_path_prefix)] = ""

    @property
    def transfer_timeout(self) -> float:
        """The timeout for uploads and responses, whose client may be busy with its own files."""
        return 6 * self.request_timeout


def load_settings(database: str | None = None) -> Settings:
    try:
        return Settings() if database is None else Settings(database_url=database)
    except ValidationError as invalid:
        # Pydantic's own message would repeat the value, which may be a secret.
        faults = (f"CTPSRL_{str(e['loc'][0]).upper()}: {e['msg']}." for e in invalid.errors())
        raise Invalid("invalid_setting", " ".join(faults)) from None
