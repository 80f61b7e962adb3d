"""What was seen when a case ran on one target."""

from pydantic import BaseModel, ConfigDict, Field

from npufuzz.shrink.needs import Need
from npufuzz.verdict import Failure, Kind, Label, Spot


class Stored(BaseModel):
    # A key that we do not know is a typing mistake, since every new key raises the format version.
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Sighting(Stored):
    """One more set of needs under which the same failure showed."""

    op: str
    needs: tuple[Need, ...] = ()


class Record(Stored):
    kind: Kind
    label: Label = "wrong"
    detail: str = ""
    spot: Spot | None = None
    needs: tuple[Need, ...] | None = None
    """None until the case has been explained."""
    shrunk: bool = True
    """False if its run ended before the shrinker did."""
    nearest: str = ""
    also: tuple[Sighting, ...] = ()
    flaky_rate: float | None = Field(default=None, ge=0, le=1)
    """The share of reruns that failed, if not all of them did."""
    device_type: str
    device: str = ""
    versions: dict[str, str] = {}
    settings: dict[str, str] = {}
    simulated: bool = False
    faults: tuple[str, ...] = ()

    @property
    def failure(self) -> Failure:
        return Failure(self.kind, self.detail, self.label, spot=self.spot)
