"""The supervised child, running a program other than the sampler."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import msgspec
import pytest

from gpuward.sources.child import Child
from tests.sources.counting_child import Add, Exit, Job, Total


@pytest.fixture(autouse=True)
def _child_is_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@contextlib.asynccontextmanager
async def running(job, receives=Total, descriptors=()):
    child = await Child.spawn("counting_child", job, receives=receives, descriptors=descriptors)
    try:
        async with asyncio.timeout(60):
            yield child
    finally:
        await child.stop(grace=60)
        await child.wait(0.01)


def test_messages_go_both_ways_and_a_stop_lets_it_clean_up(tmp_path):
    async def talk(descriptor):
        async with running(Job(start=100), descriptors=[descriptor]) as child:
            child.send(Add(1))
            child.send(Add(20))
            messages = child.messages()
            assert [await anext(messages), await anext(messages)] == [Total(101), Total(121)]
            assert child.exit_status is None
        return child

    with (tmp_path / "note").open("w") as note:
        before = len(list(Path("/proc/self/fd").iterdir()))
        child = asyncio.run(talk(note.fileno()))
        assert len(list(Path("/proc/self/fd").iterdir())) <= before
        os.fstat(note.fileno())  # It is still ours.
    assert (child.exit_status, child.failure) == (0, None)
    assert (tmp_path / "note").read_text() == "cleaned up at 121"


@pytest.mark.parametrize(
    ("status", "failure"), [(0, None), (3, "exit status 3"), (-signal.SIGTERM, "Terminated")]
)
def test_messages_end_with_the_child_and_its_status_is_kept(status, failure):
    async def talk():
        async with running(Job()) as child:
            child.send(Add(7))
            child.send(Exit(int(status)))
            assert [message async for message in child.messages()] == [Total(7)]
        return child

    child = asyncio.run(talk())
    assert (child.exit_status, child.failure) == (status, failure)


def test_a_child_that_ignores_a_stop_is_killed():
    async def talk():
        async with running(Job(ignores_stop=True)) as child:
            await child.stop(grace=0.05)
        return child

    assert asyncio.run(talk()).exit_status == -signal.SIGKILL


def test_a_message_of_the_wrong_type_is_refused():
    async def talk():
        async with running(Job(), receives=list[int]) as child:
            child.send(Add(1))
            await anext(child.messages())

    with pytest.raises(msgspec.ValidationError):
        asyncio.run(talk())
