// What non-maximum suppression asks of scores and boxes. Compiled both as C and, by NVRTC, as CUDA.
#pragma once
#include "base/minifloat.h"

// The words of one slot of a suppression's result.
enum { SLOT_POSITION, SLOT_SCORE, SLOT_CORNERS, SLOT_WORDS = SLOT_CORNERS + 4 };

typedef struct Box {
    float low[2], high[2];
} Box;

SHARED_FUNCTION Box box_between(float a0, float a1, float b0, float b1) {
    Box box = {{a0 > b0 ? b0 : a0, a1 > b1 ? b1 : a1}, {a0 > b0 ? a0 : b0, a1 > b1 ? a1 : b1}};
    return box;
}

SHARED_FUNCTION float box_area(Box box, float margin) {
    return (box.high[0] - box.low[0] + margin) * (box.high[1] - box.low[1] + margin);
}

SHARED_FUNCTION float shared_length(Box a, Box b, int k) {
    return (a.high[k] < b.high[k] ? a.high[k] : b.high[k]) - (a.low[k] > b.low[k] ? a.low[k] : b.low[k]);
}

// Intersection over union. The margins are added to the sides of the boxes, and to those of their intersection.
SHARED_FUNCTION float box_overlap(Box a, Box b, float area_margin, float overlap_margin) {
    float width = shared_length(a, b, 0), height = shared_length(a, b, 1);
    float shared = width >= 0 && height >= 0 ? (width + overlap_margin) * (height + overlap_margin)
                                             : overlap_margin * overlap_margin;
    return shared > 0 ? shared / (box_area(a, area_margin) + box_area(b, area_margin) - shared) : 0;
}

// Scores as numbers that order as they do. NaN falls below that of -inf, or above HIGHEST_SCORE_ORDER.
#define HIGHEST_SCORE_ORDER 0xff800000U
SHARED_FUNCTION unsigned score_order(float score) {
    unsigned bits = score == 0 ? 0 : float_to_bits(score);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

SHARED_FUNCTION float ordered_score(unsigned order) { return float_from_bits(order >> 31 ? order ^ 1U << 31 : ~order); }

SHARED_FUNCTION unsigned lowest_score_order(float least, int takes_least) {
    return least != least ? HIGHEST_SCORE_ORDER + 1 : score_order(least) + !takes_least;
}
