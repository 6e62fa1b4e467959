"""Prints the spans of an OTLP request, as OpenTelemetry's own classes read it."""

import json
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

request = ExportTraceServiceRequest.FromString(sys.stdin.buffer.read())
size = request.ByteSize()
request.DiscardUnknownFields()
assert request.ByteSize() == size
for span in request.resource_spans[0].scope_spans[0].spans:
    assert (len(span.trace_id), len(span.span_id)) == (16, 8)
    assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
    attributes = {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}
    ids = {"id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
    print(json.dumps({"name": span.name, "status": span.status.code, **ids, **attributes}))
