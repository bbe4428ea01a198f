"""Resets cards, with the library closed and persistence mode off for as long as that takes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Sequence

from gpuward.daemon.repair import commands
from gpuward.daemon.repair.gate import NodeParts
from gpuward.daemon.repair.gathering import Use, cards_of, find_use, holders_in
from gpuward.daemon.repair.holders import Role
from gpuward.health.repair.acts import Card, Result
from gpuward.model.interventions import PauseCause
from gpuward.model.vendors import Vendor
from gpuward.sources.nvidia import smi
from gpuward.util.command import Command, Ended
from gpuward.util.command_text import filled_in, secret_arguments
from gpuward.util.errors import UserError

log = logging.getLogger(__name__)

# A validation command that is asked to end is given 20 s.
TESTS_TIMEOUT, CHILDREN_TIMEOUT, POLL_SECONDS = 22.0, 40.0, 0.2
PERSISTENCE_TIMEOUT = 20.0
NO_SMI = "nvidia-smi is not where the driver is: set repair.reset_command"


class Resetter:
    """Runs the reset commands, and turns persistence mode off and on around them."""

    def __init__(self, parts: NodeParts) -> None:
        self._parts = parts
        self._modes: dict[str, bool] = {}  # Whether a card is in persistence mode, by its id.
        self._restored: set[Card] = set()  # Those whose mode is known to be back on.

    async def persistent(self, cards: Sequence[Card], use: Use, *, is_due: bool) -> frozenset[str]:
        """The subjects of the cards in persistence mode, if a reset `is_due`.

        nvidia-persistenced's open files show its cards. nvidia-smi is asked too, unless the site
        has its own `reset_command`.
        """
        if not is_due:
            self._modes.clear()
            return frozenset()
        daemons = (one for one in use.processes if one.role is Role.PERSISTENCE_DAEMON)
        found = frozenset(subject for daemon in daemons for subject in daemon.subjects)
        if self._parts.settings().repair.reset_command:
            return found if found and await self._locate() else frozenset()
        for card in cards:
            if card.vendor is Vendor.NVIDIA and card.id not in self._modes:
                query = ("--query-gpu=persistence_mode", "--format=csv,noheader")
                answer = await self._smi(["-i", _name_of(card), *query], PERSISTENCE_TIMEOUT)
                self._modes[card.id] = answer.status == 0 and answer.output.endswith("Enabled")
        return found | {card.subject for card in cards if self._modes.get(card.id)}

    async def reset(
        self, cards: Sequence[Card], persistent: Collection[Card], why_not: Callable[[], str]
    ) -> tuple[Result, str]:
        """`why_not` is asked at the last moment. However it ends, all is restored."""
        source, turned_off = self._parts.source, []
        log.info("Repair: closing the library, so that the agent holds no card")
        source.devices.set_pause(PauseCause.RESET, {card.vendor for card in cards})
        source.devices_changed()
        try:
            await source.devices.released(PauseCause.RESET)
            for card in (card for card in cards if card in persistent):
                turned_off.append(card)
                self._restored.discard(card)
                if (await self._set_persistence(card, "0")).status:  # Refused, so it is still on.
                    self._restored.add(card)
            if obstacle := await self._last_look(cards) or why_not():
                return Result.NOT_DONE, obstacle
            for card in cards:
                if failure := await self._reset(card):
                    return Result.FAILED, failure
        except UserError as error:
            log.warning("Repair: %s", error)
            return Result.FAILED, "a process of the agent's is stuck in the driver"
        else:
            return Result.DONE, ""
        finally:
            restoring = asyncio.create_task(self.restore_persistence(turned_off))
            try:
                await asyncio.shield(restoring)
            finally:
                await restoring  # Even if the agent has begun to stop meanwhile.
                log.info("Repair: opening the library again")
                source.devices.set_pause(PauseCause.RESET, set())
                source.devices_changed()

    async def restore_persistence(self, cards: Sequence[Card]) -> str:
        """Why it could not, or else empty."""
        why = ""
        for card in (card for card in cards if card not in self._restored):
            ended = await self._set_persistence(card, "1")
            is_gone = all(one.uuid != card.uuid for one in cards_of(self._parts))
            if ended.status == 0 or (ended.status and card.uuid and is_gone):
                self._restored.add(card)
            else:
                why = ended.failure
        return why

    async def _last_look(self, cards: Sequence[Card]) -> str:
        """Who holds a card, once the agent's own children have gone. Raises UserError."""
        subjects, deadline = {card.subject for card in cards}, time.monotonic() + CHILDREN_TIMEOUT
        with contextlib.suppress(TimeoutError):  # One on another vendor's card may go on.
            await asyncio.wait_for(self._parts.tests_ended(), TESTS_TIMEOUT)
        lingering: set[int] | None = None
        while not (use := await find_use(self._parts)).why_unknown:
            for holder in holders_in(use, (), cards_of(self._parts)):
                if holder.subject in subjects:
                    return f"{holder.name or holder.pod} has the card"
            own = (one for one in use.processes if one.role is Role.CHILD)
            children = {one.pid for one in own if one.subjects & subjects}
            lingering = children if lingering is None else lingering & children
            if not children:
                return ""
            if time.monotonic() > deadline:
                if lingering:
                    raise UserError(f"process {min(lingering)} does not end")
                return "the commands of the site's rules keep opening the card"
            await asyncio.sleep(POLL_SECONDS)
        return use.why_unknown

    async def _reset(self, card: Card) -> str:
        settings = self._parts.settings().repair
        log.info("Repair: running the reset of %s", _name_of(card))
        if given := settings.reset_command:
            values = {"{uuid}": card.uuid, "{pci}": card.pci}
            for placeholder, value in values.items():
                # Without its argument, a command might reset every card.
                if not value and any(placeholder in word for word in given):
                    return f"repair.reset_command needs {placeholder}, which the card has not told"
            words = filled_in(given, values)
            secrets = secret_arguments(words, values)
            ended = await commands.run(Command(words, secrets=secrets), settings.reset_timeout)
        elif card.vendor is Vendor.NVIDIA and _name_of(card):
            ended = await self._smi(["--gpu-reset", "-i", _name_of(card)], settings.reset_timeout)
        else:
            return f"this {card.vendor.spec.noun} is reset only by a repair.reset_command"
        return ended.failure

    async def _set_persistence(self, card: Card, mode: str) -> Ended:
        how = "off" if mode == "0" else "back on"
        log.info("Repair: turning persistence mode %s for %s", how, _name_of(card))
        ended = await self._smi(["-i", _name_of(card), "-pm", mode], PERSISTENCE_TIMEOUT)
        if ended.failure:
            log.warning("Repair: cannot turn persistence mode %s: %s", how, ended.failure)
        return ended

    async def _locate(self) -> list[str] | None:
        settings = self._parts.settings()
        where = settings.nvidia.library, settings.host.root, settings.host.validations
        return await asyncio.to_thread(smi.locate, *where)

    async def _smi(self, arguments: list[str], seconds: float) -> Ended:
        program = await self._locate()
        if program is None:
            return Ended(None, "", NO_SMI)
        ended = await commands.run(Command([*program, *arguments], smi.NAME), seconds)
        if meaning := smi.EXIT_STATUSES.get(ended.status or 0):
            return ended._replace(failure=f"{ended.failure} ({meaning})")
        return ended


def _name_of(card: Card) -> str:
    return card.uuid or card.pci
