#!/usr/bin/env bats
# What fuzzing has found, given again to the reader that it broke.
load helpers

@test "no kept finding crashes or hangs its reader" {
    for folder in "$ROOT"/tests/fuzz/findings/*; do
        timeout 60 "$UNITS/../fuzz/replay-${folder##*/}" "$folder"/*
    done
}
