"""Real LangGraph graphs with a scripted model. As a script, it resumes an interrupted one."""

import sys

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from apeira_gitstore.langgraph import GitSaver


def reply(text, **fields):
    usage = {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13}
    return AIMessage(text, usage_metadata=usage, response_metadata={"model_name": "m1"}, **fields)


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return f"{order}: {interrupt({'refund': order})}"


def model(state):
    last = state["messages"][-1]
    if isinstance(last, HumanMessage) and last.text.startswith("Refund"):
        call = {"name": "refund", "args": {"order": "A1"}, "id": f"c{len(state['messages'])}"}
        return {"messages": [reply("", tool_calls=[call])]}
    return {"messages": [reply(f"Saw {len(state['messages'])}.")]}


def chat_graph(saver=None):
    graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([refund]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    return graph.add_edge("tools", "model").compile(checkpointer=saver)


def nested_graph(saver):
    graph = StateGraph(MessagesState).add_node("inner", chat_graph()).add_edge(START, "inner")
    return graph.compile(checkpointer=saver)


def thread(id="t"):
    return {"configurable": {"thread_id": id}}


def ask(graph, text, config=None):
    return graph.invoke({"messages": [("user", text)]}, config or thread())["messages"]


def texts(graph, config=None):
    return [each.text for each in graph.get_state(config or thread()).values["messages"]]


if __name__ == "__main__":
    graph = globals()[sys.argv[1]](GitSaver(sys.argv[2]))
    graph.invoke(Command(resume="done"), thread())
