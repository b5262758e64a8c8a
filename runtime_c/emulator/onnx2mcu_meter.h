/* What a test program can ask of the machine that runs it. printf() also works. */
#ifndef ONNX2MCU_METER_H
#define ONNX2MCU_METER_H

#include <stddef.h>
#include <stdint.h>

/* Instructions retired so far; always 0 on the host. A difference of two readings includes a
 * small constant for the call itself: measure it with two adjacent calls.
 * Consecutive readings must be less than 1.3e9 instructions apart. */
uint64_t onnx2mcu_meter_instructions(void);

/* Vector instructions so far that had to wait for the one before them. Not on the host. */
extern volatile uint32_t onnx2mcu_meter_stalls;

/* Reads up to `size` bytes of standard input; short only at its end. */
size_t onnx2mcu_meter_read(void *data, size_t size);

/* Writes `size` raw bytes to standard output, unbuffered, so that a crash loses none. */
void onnx2mcu_meter_write(const void *data, size_t size);

#endif
