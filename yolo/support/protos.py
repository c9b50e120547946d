"""Protocol buffer classes made from a description, so that no TensorFlow need be imported for them."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


@functools.cache
def message_class(description: str, name: str) -> Any:
    """`description` is the text form of a FileDescriptorProto's messages."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(description, descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
