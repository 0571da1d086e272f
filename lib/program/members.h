// The members of a plan's archive that have fixed names, in the order in which they are written.
#pragma once
#include <stdio.h>
#include <xxhash.h>

#define FORMAT_MEMBER "format" // FORMAT_PREFIX and the version; the weights and GPU code follow it
#define FORMAT_PREFIX "quench plan "
#define PROGRAM_MEMBER "program.json"
#define CHECKSUM_MEMBER "checksums" // a line for each of the others, as xxh128sum writes them

typedef struct Checksum {
    char digits[33];
} Checksum;

static inline Checksum checksum_of(const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    Checksum checksum;
    snprintf(checksum.digits, sizeof checksum.digits, "%016llx%016llx", (unsigned long long)hash.high64,
             (unsigned long long)hash.low64);
    return checksum;
}
