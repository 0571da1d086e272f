// Prints the CPU quota, in cores, that the proc/ and sys/ of a folder give.
#include "base/cores.h"

#include <stdio.h>

int main(int argc, char **argv) { return argc != 2 || printf("%d\n", cpu_quota(argv[1])) < 0; }
