"""An agent with two Python functions as tools: python examples/agent.py [MODEL]"""

import sys

from furca.agents import Agent

STOCK = {"apples": 412, "pears": 37}


def count_stock(item: str) -> int:
    """Count how many of an item the shop has in stock."""
    return STOCK.get(item.lower(), 0)


async def opening_hours(day: str) -> str:
    """Get the shop's opening hours on a day of the week."""
    return "closed" if day.lower() == "sunday" else "9:00 to 17:30"


with Agent(*sys.argv[1:2], tools=[count_stock, opening_hours], temperature=0) as agent:
    for question in ["How many pears do we have in stock?", "When is the shop open on Monday?"]:
        turn = agent.run(question)
        for result in turn.tool_results:
            print(f"  {result.call.name}({result.call.arguments}) -> {result.text}")
        print(turn.text)
