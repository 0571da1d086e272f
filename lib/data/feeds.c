// Makes a decoder's mask, positions and lengths.
#include "data/feeds.h"

#include <string.h>

Feed feed_of(const InputSpec *input) {
    static const struct {
        const char *name;
        Feed feed;
    } known[] = {
        {"attention_mask", FEED_MASK},      {"decoder_attention_mask", FEED_MASK}, {"position_ids", FEED_POSITIONS},
        {"cache_position", FEED_POSITIONS}, {"use_cache_branch", FEED_HAS_PAST},   {"write_indices", FEED_PAST},
        {"seqlens_k", FEED_LAST},           {"total_sequence_length", FEED_TOTAL}, {"nonpad_kv_seqlen", FEED_TOTAL}};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (!strcmp(input->name, known[i].name) && (known[i].feed != FEED_MASK || input->rank == 2))
            return known[i].feed;
    return FEED_GIVEN;
}

bool feed_is_tokens(const InputSpec *input) {
    bool is_ids = input->rank == 2 && !dtype_is_float(input->type) && !strstr(input->name, "mask");
    return feed_of(input) == FEED_GIVEN && (is_ids || (input->rank == 3 && !strcmp(input->name, "inputs_embeds")));
}

Tensor feed_shape(const InputSpec *input, DecoderStep step) {
    Feed feed = feed_of(input);
    int64_t width = feed == FEED_MASK ? step.past + step.tokens : feed == FEED_POSITIONS ? step.tokens : step.rows;
    Tensor shape = {.type = input->type, .rank = input->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] =
            MAX(MIN(axis == shape.rank - 1 ? width : step.rows, input->axes[axis].high), input->axes[axis].low);
    return shape;
}

static int64_t value_at(Feed feed, DecoderStep step, int64_t place) {
    int64_t total = step.past + step.tokens;
    switch (feed) {
    case FEED_MASK: return place < total;
    case FEED_POSITIONS: return step.past + place;
    case FEED_HAS_PAST: return step.past > 0;
    case FEED_PAST: return step.past;
    case FEED_LAST: return total - 1;
    default: return total;
    }
}

void feed_fill(const InputSpec *input, DecoderStep step, Tensor *tensor) {
    Feed feed = feed_of(input);
    for (int64_t i = 0; i < tensor_count(tensor); i++) {
        int64_t value = value_at(feed, step, tensor->rank ? i % tensor->dims[tensor->rank - 1] : 0);
        number_store(tensor->type, tensor->data, i,
                     dtype_is_float(tensor->type) ? (Number){.real = (double)value} : (Number){.integer = value});
    }
}
