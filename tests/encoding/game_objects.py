"""Protobuf messages, declared without a compiler."""

from functools import cache

import pytest


@cache
def messages():
    """The classes Vec, Buff, Unit and World by name. A unit's `cooldown`, `armor` and `target` may be unset."""
    pytest.importorskip("google.protobuf")
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    numbers = {"double": kinds.TYPE_DOUBLE, "int": kinds.TYPE_INT64, "bool": kinds.TYPE_BOOL, "str": kinds.TYPE_STRING}
    declared = {
        "Vec": "double x, double y",
        "Buff": "str kind",
        "Unit": "int uid, Vec pos, double heading, double hp, bool visible, double? cooldown, double? armor, "
        "int? target, Buff[] buffs, str[] moves, int[] in_range",
        "World": "Unit player, Unit[] units, int tick",
    }
    file = descriptor_pb2.FileDescriptorProto(name="game.proto", syntax="proto3")
    for name, fields in declared.items():
        message = file.message_type.add(name=name)
        for number, (kind, field_name) in enumerate(map(str.split, fields.split(", ")), 1):
            label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            field, base = message.field.add(name=field_name, number=number, label=label), kind.rstrip("[]?")
            field.type = numbers.get(base, kinds.TYPE_MESSAGE)
            if base not in numbers:
                field.type_name = f".{base}"
            if kind.endswith("?"):
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field_name}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in declared}
