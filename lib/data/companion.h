// The inputs that go with an image, such as its original size, as @INPUT=.. in --image gives them.
#pragma once
#include "base/shapes.h"

enum { MAX_COMPANIONS = 8, MAX_COMPANION_TERMS = 8, MAX_COMPANION_NAME = 200 };

typedef struct CompanionTerm {
    int fact; // its place among the words that name facts; -1 for `number`
    double number;
} CompanionTerm;

typedef struct Companion {
    char name[MAX_COMPANION_NAME];
    int count;
    CompanionTerm terms[MAX_COMPANION_TERMS]; // the elements of one row; a single one stands for all
} Companion;

typedef struct Companions {
    int count;
    Companion items[MAX_COMPANIONS];
} Companions;

// Heights and widths: of the file's picture, of the same once resized, and of what the model is given.
typedef struct ImageFacts {
    int64_t own[2], resized[2], given[2];
} ImageFacts;

bool companion_parse(Companions *companions, const char *name, const char *terms, Error *err);
// Returns the one input that has no companion, which takes the image.
const InputSpec *companions_bind(const Companions *companions, const InputSpecs *inputs, Error *err);
// Sets the companions' entries of `tensors`, which has one for each input.
bool companions_make(Arena *arena, const Companions *companions, const InputSpecs *inputs, const InputSpec *image,
                     const ImageFacts *facts, Tensor *tensors, Error *err);
