"""What the models of the registry's settings are made from."""

from typing import Annotated, TypeAlias

from pydantic import AfterValidator, ConfigDict, StringConstraints

from foundation.api import ApiModel
from registry.addresses import typed_url

Url: TypeAlias = Annotated[str, StringConstraints(max_length=2048), AfterValidator(typed_url)]


class FrozenModel(ApiModel):
    model_config = ConfigDict(frozen=True)
