/* The statuses of every model. Frozen, so that models from any release can share a firmware. */
#ifndef ONNX2MCU_STATUS_H
#define ONNX2MCU_STATUS_H

typedef enum {
    ONNX2MCU_OK = 0,
    ONNX2MCU_NULL_ARGUMENT = 1,
    ONNX2MCU_ARENA_TOO_SMALL = 2,
    ONNX2MCU_ARENA_MISALIGNED = 3,
    ONNX2MCU_INDEX_OUT_OF_RANGE = 4
} onnx2mcu_status;

#endif
