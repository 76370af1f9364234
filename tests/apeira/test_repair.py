import copy

from hypothesis import given
from hypothesis import strategies as st

from apeira import StepRequest, assistant, developer, user
from apeira.core.model_input import ModelInput
from apeira.core.repair import INTERRUPTED, repair
from apeira.runners.chat_wire import ChatWire
from apeira.runners.messages_wire import MessagesWire
from apeira.runners.responses_wire import ResponsesWire
from support.strict_server import check_chat, check_messages, check_responses

THOUGHT = {"type": "reasoning", "summary": []}


def call(id, arguments="{}"):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": arguments}


def result(id, output="done"):
    return {"type": "function_call_output", "call_id": id, "output": output}


def test_an_unanswered_call_is_answered_and_a_stray_result_dropped():
    history = [result("x"), call("a"), user("go")]
    assert repair(history) == [call("a"), result("a", INTERRUPTED), user("go")]


def test_results_follow_their_calls_in_the_order_of_the_calls():
    history = [call("a"), call("b"), result("b"), developer("note"), result("a")]
    assert repair(history) == [call("a"), call("b"), result("a"), result("b"), developer("note")]


def test_a_repeated_id_keeps_each_result_with_its_own_call():
    history = [call("a"), user("again"), call("a"), result("a", "second")]
    outputs = [item["output"] for item in repair(history) if "output" in item]
    assert outputs == [INTERRUPTED, "second"]


def test_reasoning_needs_something_after_it():
    history = [THOUGHT, user("a"), THOUGHT, assistant("b"), THOUGHT]
    assert repair(history) == [user("a"), THOUGHT, assistant("b")]


def test_a_cut_off_reply_is_sent_only_if_the_user_went_on_from_it():
    cut = {**assistant("Once up"), "status": "incomplete"}
    assert repair([user("a"), cut]) == [user("a")]
    assert repair([user("a"), cut, assistant("b")]) == [user("a"), assistant("b")]
    assert repair([user("a"), cut, user("b")]) == [user("a"), cut, user("b")]


def test_calls_on_an_assistant_message_become_items():
    calls = [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    message = {**assistant("Looking."), "tool_calls": calls, "reasoning": "hm"}
    assert repair([message, result("a")]) == [assistant("Looking."), call("a"), result("a")]


ids = st.sampled_from(["a", "b", "call_1", "", "x" * 50])
items = st.one_of(
    st.builds(call, ids, st.sampled_from(["{}", '{"a": "cut', "[]", ""])),
    st.builds(result, ids),
    st.sampled_from([user("u"), developer("d"), assistant("a"), assistant(""), THOUGHT]),
)


@given(st.lists(items, min_size=0, max_size=12))
def test_any_history_becomes_acceptable_and_is_itself_unchanged(history):
    before = copy.deepcopy(history)
    repaired = repair([user("start"), *history])
    request = StepRequest(1, repaired, "", [])
    check_chat(ChatWire.encode(request, set()), set())
    check_messages(MessagesWire.encode(request, set()), set())
    check_responses(ResponsesWire.encode(request, set()), set())
    assert repair(repaired) == repaired
    assert history == before


@given(st.lists(st.lists(items, max_size=4), max_size=8), st.lists(items, max_size=3), st.data())
def test_repairing_turn_by_turn_equals_repairing_all(turns, output, data):
    model_input, history = ModelInput(), []
    for added in turns:
        kept = data.draw(st.sampled_from([len(history)] * 3 + [len(history) // 2]))
        history = history[:kept] + added
        built = model_input.build(history, may_change=False)
        assert built == repair(history)
        assert model_input.repair_again(built + output) == repair(built + output)
        for item in built:
            item["content"] = "changed by a runner"
        assert model_input.repair_again(built) == repair(built)
