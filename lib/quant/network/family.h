// Families: activations that carriers join. A value keeps its 8-bit code all through a family, so the channels that it
// passes through form a class, with one step.
#pragma once
#include "quant/network/network.h"

typedef struct Member {
    const Activation *activation;
    int *classes; // of its channels
} Member;

// A recipe settles it, so that new weights get the same form.
typedef enum Smoothing { SMOOTHING_IF_WORTHWHILE, SMOOTHING_ALWAYS, SMOOTHING_NEVER } Smoothing;

typedef struct Family {
    LIST(Member) members;
    int class_count;
    Smoothing smoothing;
} Family;

Family **find_families(Arena *arena, const Network *network); // by activation
Family *family_of_one(Arena *arena, const Activation *activation);
bool family_can_pad_first(const Family *family); // one of its readers can
