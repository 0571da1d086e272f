// A model may take only some lengths below its limit: whole windows, those and one more token, squares or powers of
// two. So each round finds a gap to another length that it takes, and bisects in strides of that gap.
#include "quant/calibrate/longest.h"

#include "base/arena.h"

#include <stdlib.h>

enum { WIDEST_SCANNED = 32, MOST_ROUNDS = 32 };

int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

void known_lengths_add(KnownLengths *known, int64_t length) {
    if (known->longest) known->spacing = common_divisor(known->spacing, llabs(length - known->longest));
    known->step = common_divisor(known->step, length);
    known->longest = MAX(known->longest, length);
}

// Or 0.
static int64_t taken_gap(const KnownLengths *known, int64_t from, int64_t most, LengthTrial *takes, void *context) {
    for (int64_t gap = 1; gap <= MIN(WIDEST_SCANNED, most - from); gap++)
        if (takes(context, from + gap)) return gap;
    const int64_t guesses[] = {known->step, known->spacing, from, 3 * from};
    for (const int64_t *gap = guesses; gap < guesses + COUNT_OF(guesses); gap++)
        if (*gap > WIDEST_SCANNED && from + *gap <= most && takes(context, from + *gap)) return *gap;
    return 0;
}

int64_t longest_taken(const KnownLengths *known, int64_t most, LengthTrial *takes, void *context) {
    if (most <= known->longest || takes(context, most)) return most;
    int64_t length = known->longest;
    for (int64_t round = 0, gap; round < MOST_ROUNDS && (gap = taken_gap(known, length, most, takes, context));
         round++) {
        length += gap;
        for (int64_t strides = (most - length) / gap; strides > 0;) {
            int64_t half = (strides + 1) / 2;
            bool is_taken = takes(context, length + half * gap);
            length += is_taken ? half * gap : 0;
            strides = is_taken ? strides - half : half - 1;
        }
    }
    return length;
}
