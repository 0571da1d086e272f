// Finds a sequence's rows in attention's operands. PACKED sequences share the one entry of their batch.
#pragma once

template <class Position> struct Span { Position first, query_end, key_end; };

template <class Position>
DEVICE Span<Position> sequence_span(const Parameters &p, i32 sequence, Position queries, Position keys) {
#if PACKED
    const Position end = p.sequence_ends[sequence * p.sequence_stride];
    return {sequence ? p.sequence_ends[(sequence - 1) * p.sequence_stride] : 0, end, end};
#else
    return {0, queries, keys};
#endif
}
