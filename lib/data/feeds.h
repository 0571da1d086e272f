// The inputs of a decoder that follow from how many tokens it has had. They are told by the names that exporters give
// them, and are made only for calibrating and timing.
#pragma once
#include "base/shapes.h"

// Where an input's tensor comes from.
typedef enum Feed {
    FEED_GIVEN,
    FEED_STATE,
    FEED_MASK,
    FEED_POSITIONS,
    FEED_HAS_PAST,
    FEED_PAST,
    FEED_LAST,
    FEED_TOTAL
} Feed;

typedef struct DecoderStep {
    int64_t rows, past, tokens;
} DecoderStep;

Feed feed_of(const InputSpec *input);        // never FEED_STATE
bool feed_is_tokens(const InputSpec *input); // ids or embeddings, [rows, tokens, ..]
// For an input that is not FEED_GIVEN.
Tensor feed_shape(const InputSpec *input, DecoderStep step); // with no data
void feed_fill(const InputSpec *input, DecoderStep step, Tensor *tensor);
