// Gives a fuzz target each file that is named, so that kept findings are tests that need no libFuzzer.
#include "fuzz.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        Mapping file;
        Error err;
        if (!file_map(argv[i], &file, &err)) {
            fprintf(stderr, "%s\n", err.message);
            return 1;
        }
        puts(argv[i]);
        fflush(stdout);
        LLVMFuzzerTestOneInput(file.data, file.bytes);
        file_unmap(&file);
    }
    return 0;
}
