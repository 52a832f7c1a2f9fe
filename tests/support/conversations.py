"""Seeded random conversations with tools, tool calls, reasoning, content parts and odd Unicode."""

import json

WORDS = [
    "Hi", "the weather", "in Zürich", "Straße", "ΟΔΟΣ", "İı", "ǆ", "ﬁne", "日本語", "🦙", "👩‍🔬",
    "e\u0301", "it's", '"quoted"', "a\\b", "<b>&</b>", "{{ x }}", "%s", "\n", "\n\n", "\r\n", "\t",
    " ", "  ", "\u00a0", "\u2028", "\u3000", "\x00", "\x1f", "\x7f", "\u200b", "42", "-", ",",
]  # fmt: skip
NAMES = ["city", "Unit", "days", "query", "größe", "type", "limit", "format"]
NUMBERS = [0, -1, 7, 2**53 + 1, 10**25, 0.5, -2.0, 1e-7, 1e16, 3.14159, 1e300]


def text(rng):
    return " ".join(rng.choices(WORDS, k=rng.choice([0, 1, 2, 3, 5, 8])))


def value(rng, depth=0):
    match rng.randrange(6 if depth < 2 else 4):
        case 0 | 1:
            return text(rng)
        case 2:
            return rng.choice(NUMBERS)
        case 3:
            return rng.choice([True, False, None])
        case 4:
            return [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return fields(rng, depth + 1)


def fields(rng, depth=0):
    return {name: value(rng, depth) for name in rng.sample(NAMES, rng.randrange(4))}


def schema(rng, kind=None, depth=0):
    kinds = ["string", "integer", "number", "boolean", ["string", "null"], "array", "object"]
    result = {"type": kind or rng.choice(kinds if depth < 3 else kinds[:5])}
    if rng.random() < 0.7:
        result["description"] = text(rng)
    if result["type"] == "object":
        names = rng.sample(NAMES, rng.randrange(4))
        result["properties"] = {name: schema(rng, depth=depth + 1) for name in names}
        result["required"] = names[: rng.randrange(3)]
    elif result["type"] == "array":
        result["items"] = schema(rng, depth=depth + 1)
    elif rng.random() < 0.3:
        result["enum"] = rng.sample(WORDS, 2)
    elif rng.random() < 0.3:
        result["default"] = value(rng)
    return result


def _content(rng, parts):
    if not parts or rng.random() < 0.4:
        return text(rng)
    return [
        {"type": "image"} if rng.random() < 0.2 else {"type": "text", "text": text(rng)}
        for _ in range(rng.randint(1, 3))
    ]


def _answer(rng, parts):
    message = {"role": "assistant", "content": _content(rng, parts)}
    if rng.random() < 0.3:
        message[rng.choice(["reasoning_content", "thinking", "reasoning"])] = text(rng)
    elif rng.random() < 0.3:
        message["content"] = f"<think>\n{text(rng)}\n</think>\n\n{text(rng)}"
    return message


def _tool_round(rng, tools):
    calls = [
        {
            "id": f"call{rng.randrange(10**5):05}",
            "type": "function",
            "function": {
                "name": tool["function"]["name"],
                "arguments": fields(rng) if rng.random() < 0.85 else json.dumps(fields(rng)),
            },
        }
        for tool in rng.choices(tools, k=rng.choice([1, 1, 2]))
    ]
    content = rng.choice([None, "", "", text(rng)])
    yield _answer(rng, False) | {"content": content, "tool_calls": calls}
    for call in calls:
        result = text(rng) if rng.random() < 0.85 else fields(rng)
        name = call["function"]["name"]
        yield {"role": "tool", "tool_call_id": call["id"], "name": name, "content": result}


def conversation(rng):
    """(messages, template arguments)"""
    tools = [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": text(rng),
                "parameters": schema(rng, "object"),
            },
        }
        for name in rng.sample(["get_weather", "search", "Add"], rng.choice([0, 0, 1, 2]))
    ]
    parts = rng.random() < 0.25
    messages = [{"role": "system", "content": _content(rng, parts)}] if rng.random() < 0.5 else []
    for turns_left in reversed(range(rng.randint(1, 3))):
        messages.append({"role": "user", "content": _content(rng, parts)})
        if tools and rng.random() < 0.6:
            messages += _tool_round(rng, tools)
        if turns_left or rng.random() < 0.3:
            messages.append(_answer(rng, parts))
    if rng.random() < 0.1:
        rng.shuffle(messages)
    arguments = {"tools": tools} if tools else {}
    optional = {
        "add_generation_prompt": False,
        "enable_thinking": rng.random() < 0.5,
        "documents": [{"doc_id": 1, "title": text(rng), "text": text(rng)}],
    }
    arguments |= {name: given for name, given in optional.items() if rng.random() < 0.3}
    if rng.random() < 0.1:
        arguments |= {"continue_final_message": True, "add_generation_prompt": False}
    return messages, arguments
