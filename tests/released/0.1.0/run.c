// Runs a plan that has one input on a file of raw elements, and writes its first output likewise. Free sizes are 1.
//
//     cc run.c $(pkg-config --cflags --libs quench) -o run && ./run model.plan input.raw output.raw
#include <quench.h>
#include <stdio.h>
#include <stdlib.h>

static void check(bool done, const char *cause) {
    if (done) return;
    fprintf(stderr, "run: %s\n", cause);
    exit(1);
}

int main(int argc, char **argv) {
    check(argc == 4, "usage: run PLAN INPUT OUTPUT");
    QuenchError error;
    QuenchPlan *plan = quench_plan_load(argv[1], QUENCH_ANY_DEVICE, &error);
    QuenchContext *context = plan ? quench_context_new(plan, &error) : NULL;
    check(context, error.message);

    const QuenchPort *port = quench_plan_input(plan, 0);
    check(port, "the plan has no input");
    QuenchTensor input = {.type = port->type, .rank = port->rank}, output;
    for (int axis = 0; axis < port->rank; axis++) input.dims[axis] = port->dims[axis] < 0 ? 1 : port->dims[axis];
    input.data = malloc(quench_tensor_bytes(&input));
    FILE *file = fopen(argv[2], "rb");
    check(file && fread(input.data, quench_tensor_bytes(&input), 1, file) && !fclose(file), "cannot read the input");

    check(quench_set_input(context, 0, &input, QUENCH_HOST, &error) && quench_run(context, &error) &&
              quench_get_output(context, 0, QUENCH_HOST, &output, &error),
          error.message);
    file = fopen(argv[3], "wb");
    check(file && fwrite(output.data, quench_tensor_bytes(&output), 1, file) && !fclose(file),
          "cannot write the output");
    free(input.data);
    quench_context_free(context);
    quench_plan_free(plan);
}
