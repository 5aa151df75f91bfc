"""What a worker offers, and which jobs that serves. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from bisector.gpus import Card
from bisector.spec import Requires

# A card sold as 24 GB reports 22.5 GiB once error correction and the driver have had their part.
VRAM_SLACK = 0.93


@dataclass(frozen=True)
class Need:
    requires: Requires
    hardware_class: str | None = None  # once the job has one

    def __str__(self) -> str:
        gpus, vram, labels = self.requires.gpus, self.requires.vram_gb, self.requires.labels
        parts = [f"{gpus} GPUs" if gpus and gpus > 1 else "a GPU"] if gpus else []
        parts += [f"{vram:g} GB of GPU memory"] if vram else []
        parts += [f"the label {label!r}" for label in labels]
        parts += [f"{self.hardware_class}, on which this job began"] if self.hardware_class else []
        return f"a worker with {' and '.join(parts)}" if parts else "a worker"


@dataclass(frozen=True)
class Fit:
    """One way in which a worker can serve a job."""

    hardware_class: str
    gpus: int  # for each probe
    slots: int


class Offer(BaseModel):
    name: str = Field(description="The worker's name")
    cpu: str = Field(description="Its processor")
    slots: int = Field(description="One for each GPU, or the CPU slots of a worker without any")
    gpus: list[Card] = Field([], description="Its cards")
    labels: list[str] = Field([], description="What its operator says that it offers")
    problem: str | None = Field(None, description="Why it takes no work")

    def problems(self) -> list[str]:
        return [problem for problem in (self.problem, *(card.problem for card in self.gpus)) if problem]

    def fits(self, need: Need) -> list[Fit]:
        """The smallest cards first, which leaves the large ones to the jobs that need them."""
        requires = need.requires
        if self.problem or not set(requires.labels) <= set(self.labels):
            return []
        found = []
        if requires.gpus != 0:
            count = requires.gpus or 1
            cards = sorted((card for card in self.gpus if not card.problem), key=lambda card: card.memory_gb)
            for name, card in {card.hardware_class: card for card in cards}.items():
                alike = sum(other.hardware_class == name for other in cards)
                enough = count <= (1 if card.is_slice else alike)  # CUDA gives a process one MIG slice at most
                if enough and card.memory_gb >= (requires.vram_gb or 0) * VRAM_SLACK:
                    found.append(Fit(name, count, alike // count))
        optional = requires.gpus is None and not requires.vram_gb
        if requires.gpus == 0 or (optional and (not self.gpus or need.hardware_class)):
            found.append(Fit(self.cpu, 0, self.slots))
        return [fit for fit in found if need.hardware_class in (None, fit.hardware_class)]


def serving(need: Need, offers: Sequence[Offer]) -> dict[str, list[Fit]]:
    """The workers that a job may run on. Where one of them has a GPU for it, those without are passed over."""
    able = {offer.name: fits for offer in offers if (fits := offer.fits(need))}
    return {name: fits for name, fits in able.items() if fits[0].gpus} or able
