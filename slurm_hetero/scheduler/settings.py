"""The keys of the service's file that the scheduler obeys."""

from typing import Self

from pydantic import Field, model_validator

from slurm_hetero.model.base import Config
from slurm_hetero.model.device import Device, kind_of
from slurm_hetero.model.outlook import NoticeSettings
from slurm_hetero.model.policy import Canary, CatalogueApp, DeviceOffer, Policy


class Settings(Config):
    poll_seconds: float = Field(4, ge=0.5, le=300)
    keep_days: float = Field(30, ge=1, le=3650)
    policy: Policy = Policy()
    canary: Canary = Canary()
    notices: NoticeSettings = NoticeSettings()
    devices: dict[Device, DeviceOffer] = Field(default_factory=dict)
    apps: tuple[CatalogueApp, ...] = ()

    @model_validator(mode="after")
    def _offers_match_their_gres(self) -> Self:
        for device, offer in self.devices.items():
            if kind_of(device) != kind_of(offer.wanted.device):
                raise ValueError(f"devices.{device}.gres: {offer.gres} is no {kind_of(device)}. Change one of the two")
        return self

    @property
    def keep_seconds(self) -> float:
        return self.keep_days * 86400
