/* The self-test, and the other end of `onnx2mcu verify --port` and `profile --port`. */
#ifndef FIRMWARE_H
#define FIRMWARE_H

#include <stdbool.h>
#include <stdint.h>

/* Runs the embedded test vectors. Prints PASS or FAIL, then each layer's shapes and cycles. */
bool firmware_self_test(void);

/* Answers requests from the serial port, and never returns. */
void firmware_serve(void);

/* NAME_invoke(), timed. If `pause` is set, it is called with each hook's index. */
int firmware_invoke(void (*pause)(int hook));

/* What the next firmware_invoke() reads, if the model takes a camera's frames. */
extern const uint8_t *firmware_frame;

/* What the last firmware_invoke() spent on the way to a hook, without the hook's own time. */
uint32_t firmware_cycles(int hook);

#endif
