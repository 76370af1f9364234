from apeira import create_agent, run, tool, user
from apeira.testing import replay, scripted, tool_call
from support import outline


async def test_the_prompts_run_again_with_the_recorded_results(session):
    degrees = iter([14, 15])
    weather = tool(lambda city: next(degrees), name="weather", description="Now.")
    oslo = [tool_call("weather", city="Oslo") for _ in range(4)]
    script = scripted(oslo[0], "Cool.", oslo[1], "Warmer.")
    agent = create_agent(
        runner=script, instructions="Brief.", storage=session.storage, tools=[weather]
    )
    for prompt in ("Now?", "And now?"):
        await run(agent, user(prompt))
    before = await session.path()

    other = scripted(oslo[2], "Kjølig.", [oslo[3], tool_call("weather", city="Rome")], "Vet ikke.")
    results = await replay(session, "other", runner=other)
    assert [each.text for each in results] == ["Kjølig.", "Vet ikke."]
    assert (other.requests[0].instructions, other.requests[0].tools[0].description) == (
        "Brief.",
        "Now.",
    )
    outputs = [each for each in outline(await session.build_input("other")) if "output" in each]
    assert [each.split(": ")[1] for each in outputs] == ["14", "15", "Error"]
    assert await session.path() == before

    await replay(session, "wordy", runner=(wordy := scripted("a", "b")), instructions="At length.")
    assert wordy.requests[1].instructions == "At length."
