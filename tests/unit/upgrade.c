// upgrade IN OUT: writes the model at opset 21, and prints the hash of the one that it read.
#include "onnx/edit.h"

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    Arena arena = {0};
    Error err;
    OnnxModel *model = onnx_open(argv[1], &err);
    if (model) puts(onnx_hash(model, &arena));
    Output *output = model && onnx_upgrade(model, 21, &err) ? output_open(&arena, argv[2], &err) : NULL;
    bool done = output && onnx_write(model, output, false, &err) && output_commit(output, &err);
    if (!done) fprintf(stderr, "%s\n", err.message);
    output_discard(output);
    onnx_close(model);
    arena_free(&arena);
    return !done;
}
