"""How long each of twenty users waits for a search's hits and all of their pictures, through nginx with TLS.

python scripts/bench_department.py FOLDER     (WSIDASK_TEST_DATA names the real data; FOLDER keeps the slides)

The users are simulated. Each asks as the page does: one search, then 21 pictures over six connections, and
once a second whether the archive has changed. They share the machine with the viewer and with nginx.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import numpy as np
from bench_views import HITS, build_archive, random_query

sys.path.append(str(Path(__file__).parents[1]))
from tests.views.nginx import SECRET, free_port, nginx, signed_in


async def fetch(session, route, **values):
    async with session.get(f"api/{route}", params=values) as response:
        return await response.read()


async def picture(session, card, px):
    part = "strip" if card["frame"]["strip"] else "box"
    place = {"slide": card["name"], part: ",".join(map(str, card["frame"][part]))}
    await fetch(session, "picture", px=px, **place)


async def search(session, query, px):
    """The seconds until the hits have come, and until their pictures have."""
    started = time.perf_counter()
    async with session.post("api/search", json={"slide": query[0], "box": query[1], "k": HITS}) as response:
        answer = await response.json()
    found = time.perf_counter()
    assert len(answer["cards"]) == HITS
    await asyncio.gather(*(picture(session, card, px) for card in (answer["query_card"], *answer["cards"])))
    return found - started, time.perf_counter() - started


async def poll(session):
    while True:
        await fetch(session, "version")
        await asyncio.sleep(1)


async def measure(url, users, archive, rounds):
    random = np.random.default_rng(0)
    sessions = [
        aiohttp.ClientSession(
            url,
            headers=signed_in(user),
            connector=aiohttp.TCPConnector(limit=6, ssl=False),
            raise_for_status=True,
        )
        for user in users
    ]

    def drawn():
        """A box whose sides are from 0.25 to 1.5 mm, and the pictures' size on a plain or a dense screen."""
        sides_px = random.integers(500, 3000, 2).tolist()
        return random_query(archive, random, sides_px), random.choice([256, 384]).item()

    async def work(session, pause_s):
        waits = []
        for _ in range(rounds):
            await asyncio.sleep(random.uniform(0, 2 * pause_s))
            waits.append(await search(session, *drawn()))
        return waits

    async def together():
        return await asyncio.gather(*(search(session, *drawn()) for session in sessions))

    polls = [asyncio.create_task(poll(session)) for session in sessions]
    tell("the first searches, all at one instant", await together())
    tell("all at one instant", [wait for _ in range(rounds) for wait in await together()])
    for pause_s in 0, 3:
        waits = await asyncio.gather(*(work(session, pause_s) for session in sessions))
        tell(f"each again after {pause_s} s on average", np.concatenate(waits))
    for task, session in zip(polls, sessions, strict=True):
        task.cancel()
        await session.close()


def tell(name, waits):
    (_, median), (hits, whole) = np.percentile(waits, [50, 95], axis=0)
    figures = f"median {median:.2f} s, 95th percentile {whole:.2f} s (hits alone {hits:.2f} s)"
    print(f"{name}, {len(waits)} searches: {figures}; target 2 s", flush=True)


def main(folder, slides, users, rounds, idle_s):
    archive, names = build_archive(folder, slides), [f"user-{number}" for number in range(users)]
    own_port, public_port = free_port(), free_port()
    url = f"https://127.0.0.1:{public_port}/slides/"
    command = [sys.executable, "-m", "wsidask", "serve", archive.url, "--state", folder / "state"]
    command += ["--port", str(own_port), "--public-url", url]
    environment = os.environ | {"WSIDASK_PROXY_SECRET": SECRET}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            assert any(url in line for line in viewer.stderr), "the viewer did not start"
            with nginx(public_port, f"http://127.0.0.1:{own_port}", names):
                time.sleep(idle_s)
                asyncio.run(measure(url, names, archive, rounds))
        finally:
            viewer.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--slides", type=int, default=16)
    parser.add_argument("--users", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--idle-s", type=float, default=30, help="from the start until the first search")
    main(**vars(parser.parse_args()))
