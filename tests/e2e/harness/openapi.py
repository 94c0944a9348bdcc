"""Holds calls and their answers to the description in docs/openapi."""

import functools
from datetime import datetime

import jsonschema
import yaml

from .gateway import ROOT

DIRECTORY = ROOT / "docs/openapi"
JSON = "application/json"
FORMATS = jsonschema.FormatChecker([])


@FORMATS.checks("date-time", ValueError)
def _is_time(value):
    return not isinstance(value, str) or datetime.fromisoformat(value).tzinfo is not None


@functools.cache
def _read(name):
    return yaml.safe_load((DIRECTORY / name).read_text())


def _expand(node, name):
    """Puts each $ref's target in its place. Keys beside it win, and `properties` add to it."""
    if isinstance(node, list):
        return [_expand(item, name) for item in node]
    if not isinstance(node, dict):
        return node
    own = {key: _expand(value, name) for key, value in node.items() if key != "$ref"}
    if "$ref" not in node:
        return own
    file, _, pointer = node["$ref"].partition("#/")
    target = functools.reduce(dict.__getitem__, pointer.split("/"), _read(file or name))
    target = _expand(target, file or name)
    return {**own, "allOf": [target]} if "properties" in own else {**target, **own}


def load(name):
    return _expand(_read(name), name)


def validator(schema):
    return jsonschema.Draft202012Validator(schema, format_checker=FORMATS)


def codes_of(response):
    """The error codes that a described response lists."""
    schema = response.get("content", {}).get(JSON, {}).get("schema", {})
    return schema.get("properties", {}).get("error", {}).get("enum", [])


def _widened(value):
    """Copies of a JSON value, in each of which one object has one key more."""
    if isinstance(value, dict):
        yield {**value, "undocumented": 1}
        for key, inner in value.items():
            yield from ({**value, key: wider} for wider in _widened(inner))
    elif isinstance(value, list) and value:
        yield from ([wider] for wider in _widened(value[0]))


class Operation:
    def __init__(self, method, path, description):
        self.method, self.path, self.responses = method.upper(), path, description["responses"]
        body = description.get("requestBody", {})
        content = body.get("content", {}).get(JSON, {})
        self.needs_body = body.get("required", False)
        self.schema, self.example = content.get("schema"), content.get("example")
        self.unseen = {(int(status), code) for status, response in self.responses.items()
                       for code in codes_of(response) or [None]}

    def target(self, id="absent"):
        return self.path.replace("{id}", id)

    def takes(self, document):
        if document is None:
            return not self.needs_body
        return bool(self.schema) and validator(self.schema).is_valid(document)

    def check(self, response, status):
        """Returns the body, once the response is as described."""
        assert response.status == status, f"{self.method} {self.path}: {response}"
        described = self.responses[str(status)]
        for name, header in described.get("headers", {}).items():
            validator(header["schema"]).validate(response.header(name))
        if "content" not in described:
            assert not response.body
            self.unseen.discard((status, None))
            return None

        kind = response.header("Content-Type").partition(";")[0]
        body = response.json() if kind == JSON else response.body.decode()
        judge = validator(described["content"][kind]["schema"])
        judge.validate(body)
        assert not any(map(judge.is_valid, _widened(body))), f"{self.path}: a schema is open"
        code = body["error"] if status >= 400 else None
        assert response.error == (code if "headers" in described else None)
        self.unseen.discard((status, code))
        return body


class Api:
    """`connect` gives a new connection to it. Operations go by their operationId."""

    def __init__(self, name):
        self.connect = None
        self.operations = {
            description["operationId"]: Operation(method, path, description)
            for path, item in load(name)["paths"].items()
            for method, description in item.items() if method != "parameters"}

    def __iter__(self):
        return iter(self.operations.values())

    def __call__(self, name, status, document=None, id="absent"):
        """A call that fits the description. Without a document, it sends the example."""
        operation = self.operations[name]
        document = operation.example if document is None else document
        assert operation.takes(document), f"{name} is not described as taking {document}"
        with self.connect() as connection:
            response = connection.call(operation.method, operation.target(id), document)
        return operation.check(response, status)

    def send(self, operation, status, body=None, headers=None, id="absent"):
        """A call with any bytes."""
        with self.connect() as connection:
            response = connection.request(operation.method, operation.target(id), headers, body)
        return operation.check(response, status)

    def unseen(self):
        return {name: operation.unseen for name, operation in self.operations.items()
                if operation.unseen}
