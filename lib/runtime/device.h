// Devices, as users name them and as the runtime numbers them.
#pragma once
#include "base/arena.h"

enum { DEVICE_CPU = -1, DEVICE_ANY = -2 }; // a number from 0 up is that GPU
enum { OLDEST_FP8_SM = 89 };

// "cpu", "cuda", "cuda:N", or N alone as trtexec has it; NULL gives DEVICE_ANY. Checks only the spelling.
bool device_parse(const char *text, int *device, Error *err);
// Makes DEVICE_ANY the first GPU, or the CPU when there is none. Fails on a GPU that is not there.
// `sm` is the device's compute capability, or 0 for the CPU.
bool device_resolve(int *device, int *sm, Error *err);
// Whether an NVIDIA driver is installed that is too old or does not start, so that any GPU goes unseen.
bool driver_is_unusable(Error *cause);
const char *device_text(Arena *arena, int device); // as device_parse takes it
const char *target_text(Arena *arena, int sm);     // "cpu", or such as "sm_90"
