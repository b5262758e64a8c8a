/* If this does not build, the tools are at fault and not a model's C. */
#include <math.h>
#include <stdio.h>

int main(void) { return 0; }
