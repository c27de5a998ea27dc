"""Fields that every chain's rows have."""

from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field

Digits = Annotated[str, Field(pattern=r"^\d+$"), BeforeValidator(lambda number: str(int(number)))]
"""A whole number as a decimal string: JavaScript rounds numbers above 2^53."""

Received = Annotated[datetime, Field(description="When Prism received the block")]
Finalized = Annotated[bool, Field(description="The block is known to be on the finalized chain")]
