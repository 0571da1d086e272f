// Times close rivals again, each in its place among all the launches of a short run.
#pragma once
#include "cuda/tune/promise.h"

// Changes the shortlists' best trials where a rival proves faster there. Every trial has its variant and its own time.
bool run_finals(const Timekeeper *timing, const Lineup *lineup, Error *err);
