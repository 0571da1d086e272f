// What comes before a bundle's stages. Their templates then define `work` but no entry point.
#pragma once
#include "ampere.cuh"

#undef THREAD_KERNEL_AFTER
#define THREAD_KERNEL_AFTER(begin, name)
