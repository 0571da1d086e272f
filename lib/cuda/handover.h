// What each launch does for the sake of its neighbours, to keep their data in L2.
#pragma once
#include "cuda/tune/trial.h"

// Sets the directions and the prefetches in the variants of trials that run in this order.
void hand_over(Arena *arena, Program *program, const Trials *way);
