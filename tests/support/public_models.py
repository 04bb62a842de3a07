"""Items that are built from other people's pydantic models, and a nested order line of our own.

`MODELS[name].item(n)` builds item number `n`, always the same. A package is imported only when
its model is used, and nothing here makes a client or a request.
"""

import importlib.util
import random
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel

START = datetime(2026, 3, 1, tzinfo=timezone.utc)
_VOCABULARY = (
    "the a of to and in for on with from order parcel invoice customer warehouse shipment refund"
    " delayed arrived missing damaged please confirm address delivery tomorrow week stock price"
    " discount account payment failed thanks update status label carrier Zürich café 東京"
)
WORDS = _VOCABULARY.split()
# Beside our lowest versions only an older githubkit installs, which has the schemas inside it.
_GITHUB_SCHEMAS = (
    "githubkit_schemas" if importlib.util.find_spec("githubkit_schemas") else "githubkit.versions"
)


class Model(NamedTuple):
    path: str
    """The module and the name of the class."""
    build: Callable[[type, int, random.Random], BaseModel]
    has_python_serializer: bool = False
    exclude_unset: bool = False
    """Whether its JSON can be read back only if it is dumped with `exclude_unset=True`."""

    @property
    def item_type(self):
        module, name = self.path.split(":")
        return getattr(importlib.import_module(module), name)

    def item(self, number):
        return self.build(self.item_type, number, random.Random(number))

    def items(self, count):
        """A generator that builds each item anew."""
        kind, rng = self.item_type, random.Random()
        for number in range(count):
            rng.seed(number)
            yield self.build(kind, number, rng)


def _text(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def _token(rng):
    return f"{rng.getrandbits(96):024x}"


def _uuid(rng):
    return uuid.UUID(int=rng.getrandbits(128), version=4)


def _as_the_sdk_returns(kind, data, rng):
    """The OpenAI and Anthropic SDKs build responses unvalidated, and attach the request's id."""
    response = kind.construct(**data)
    response._request_id = f"req_{_token(rng)}"
    return response


def _chat_completion(kind, number, rng):
    """Deeply nested, with `extra="allow"` and an instance attribute that is no field."""
    message = {"role": "assistant", "content": _text(rng, 30), "refusal": None, "annotations": []}
    calls_tool = number % 4 == 0
    if calls_tool:
        function = {"name": "find_order", "arguments": f'{{"order": {number}}}'}
        call = {"id": f"call_{_token(rng)}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    prompt, completion = rng.randrange(2000), rng.randrange(400)
    reason = "tool_calls" if calls_tool else "stop"
    data = {
        "id": f"chatcmpl-{_token(rng)}",
        "object": "chat.completion",
        "created": int(START.timestamp()) + number,
        "model": "gpt-4o-2024-08-06",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        },
        "service_tier": "default",
    }
    return _as_the_sdk_returns(kind, data, rng)


def _message(kind, number, rng):
    """A list of a tagged union with many members, and an instance attribute that is no field."""
    content = [{"type": "text", "text": _text(rng, 30)}]
    if number % 3 == 0:
        call = {"id": f"toolu_{_token(rng)}", "name": "find_order", "input": {"order": number}}
        content.append({"type": "tool_use", **call})
    data = {
        "id": f"msg_{_token(rng)}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": content,
        "stop_reason": "tool_use" if len(content) > 1 else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": rng.randrange(2000), "output_tokens": rng.randrange(400)},
    }
    return _as_the_sdk_returns(kind, data, rng)


def _github_user(number):
    url = f"https://api.github.com/users/user{number}"
    links = ("followers", "following", "gists", "starred", "subscriptions", "organizations")
    links += ("repos", "events", "received_events")
    return {
        "login": f"user{number}",
        "id": number,
        "node_id": f"U_kgDO{number:06x}",
        "avatar_url": f"https://avatars.githubusercontent.com/u/{number}?v=4",
        "gravatar_id": "",
        "url": url,
        "html_url": f"https://github.com/user{number}",
        **{f"{link}_url": f"{url}/{link}" for link in links},
        "type": "User",
        "site_admin": False,
    }


def _issue_comment(kind, number, rng):
    """Wide, with many fields left at a default that is a sentinel."""
    api, issue = "https://api.github.com/repos/shop/orders/issues", number // 5
    written = (START + timedelta(seconds=number)).isoformat()
    data = {
        "id": number,
        "node_id": f"IC_{_token(rng)}",
        "url": f"{api}/comments/{number}",
        "html_url": f"https://github.com/shop/orders/issues/{issue}#issuecomment-{number}",
        "issue_url": f"{api}/{issue}",
        "body": _text(rng, 20),
        "user": _github_user(rng.randrange(500)),
        "created_at": written,
        "updated_at": written,
        "author_association": rng.choice(["MEMBER", "CONTRIBUTOR", "NONE"]),
    }
    return kind.model_validate(data)


def _document(kind, number, rng):
    """Text and a dict of anything."""
    metadata = {
        "source": f"manuals/{number // 40}.pdf",
        "page": number % 40,
        "score": rng.random(),
        "tags": rng.sample(WORDS, 2),
    }
    return kind(id=str(_uuid(rng)), page_content=_text(rng, 80), metadata=metadata)


def _point(kind, number, rng):
    """A union of several kinds of float list."""
    vector = [rng.uniform(-1, 1) for _ in range(32)]
    payload = {"title": _text(rng, 4), "price": rng.randrange(10_000) / 100, "in_stock": True}
    return kind(id=number, vector=vector, payload=payload)


def _feature(kind, number, rng):
    """Unions, named tuples, Python validators and a model serializer."""
    x, y = round(rng.uniform(-170, 170), 6), round(rng.uniform(-80, 80), 6)
    path = [[round(x + rng.random(), 6), round(y + rng.random(), 6)] for _ in range(4)]
    geometry = [
        {"type": "Point", "coordinates": [x, y]},
        {"type": "LineString", "coordinates": path},
        {"type": "Polygon", "coordinates": [[*path, path[0]]]},
    ][number % 3]
    properties = {"name": _text(rng, 2), "population": rng.randrange(10**6)}
    return kind(type="Feature", id=number, geometry=geometry, properties=properties)


class Status(str, Enum):
    OPEN = "open"
    PICKED = "picked"
    SHIPPED = "shipped"


class Address(BaseModel):
    street: str
    city: str
    postcode: str
    country: str = "CH"


class Charge(BaseModel):
    kind: str
    amount: Decimal


class OrderLine(BaseModel):
    id: uuid.UUID
    sku: str
    quantity: int
    price: Decimal
    status: Status
    ordered: datetime
    ship_to: Address
    charges: list[Charge]
    attributes: dict[str, Any]
    note: str | None = None


def _order_line(kind, number, rng):
    """Money, times, an enum, a list of submodels and a dict of anything."""
    address = Address(
        street=f"{_text(rng, 2)} {rng.randrange(200)}",
        city=rng.choice(WORDS),
        postcode=str(rng.randrange(1000, 9999)),
    )
    charges = [
        Charge(kind=name, amount=Decimal(rng.randrange(2000)).scaleb(-2))
        for name in ["tax", "shipping", "discount"][: 1 + number % 3]
    ]
    return kind(
        id=_uuid(rng),
        sku=f"SKU-{rng.randrange(10**6):06}",
        quantity=rng.randrange(1, 20),
        price=Decimal(rng.randrange(100_000)).scaleb(-2),
        status=rng.choice(list(Status)),
        ordered=START + timedelta(seconds=number),
        ship_to=address,
        charges=charges,
        attributes={"colour": rng.choice(WORDS), "gift": number % 7 == 0, "grams": number % 900},
        **({"note": _text(rng, 6)} if number % 5 == 0 else {}),
    )


MODELS = {
    "openai": Model("openai.types.chat:ChatCompletion", _chat_completion),
    "anthropic": Model("anthropic.types:Message", _message),
    "githubkit": Model(
        f"{_GITHUB_SCHEMAS}.latest.models:IssueComment", _issue_comment, exclude_unset=True
    ),
    "langchain-core": Model("langchain_core.documents:Document", _document),
    "qdrant-client": Model("qdrant_client.models:PointStruct", _point),
    "geojson-pydantic": Model("geojson_pydantic:Feature", _feature, has_python_serializer=True),
    "order line": Model(f"{__name__}:OrderLine", _order_line),
}
