"""Prints as JSON what DuckDB or Perfetto's own definitions make of an export."""

import json
import sys


def query(path, *statements):
    import duckdb

    events = duckdb.read_json(path)
    return [events.query("events", statement).fetchall() for statement in statements]


def perfetto(path):
    """Each group's tracks by name, and their events in the order of the file."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    with open(path, "rb") as file:
        trace = Trace.FromString(file.read())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "some field is not one of Perfetto's"

    groups, tracks = {}, {}
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        track, event = packet.track_descriptor, packet.track_event
        if track.HasField("process"):
            groups[track.uuid] = {"name": track.process.process_name, "pid": track.process.pid, "tracks": {}}
        elif packet.HasField("track_descriptor"):
            tracks[track.uuid] = track, groups[track.parent_uuid]["tracks"].setdefault(track.name, [])
        else:
            track, events = tracks[event.track_uuid]
            is_bytes = track.counter.unit == track.counter.UNIT_SIZE_BYTES
            assert is_bytes == (event.type == TrackEvent.TYPE_COUNTER) == event.HasField("counter_value")
            notes = {note.name: getattr(note, note.WhichOneof("value")) for note in event.debug_annotations}
            kind = TrackEvent.Type.Name(event.type)
            events.append(
                {
                    "ns": packet.timestamp,
                    "type": kind,
                    "name": event.name,
                    "value": event.counter_value,
                    **notes,
                }
            )
    return list(groups.values())


json.dump({"query": query, "perfetto": perfetto}[sys.argv[1]](*sys.argv[2:]), sys.stdout)
