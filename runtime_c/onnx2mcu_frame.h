/* A camera's frame stays where it lies. The arena holds only where that is. */
#ifndef ONNX2MCU_FRAME_H
#define ONNX2MCU_FRAME_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "onnx2mcu_base.h"

typedef struct {
    const uint8_t *start;
    size_t step; /* From one row to the next. A self-test's rows overlap, to save flash. */
} o2m_frame;

O2M_INLINE void o2m_set_frame(uint8_t *place, const uint8_t *start, size_t step)
{
    const o2m_frame frame = {start, step};
    memcpy(place, &frame, sizeof frame);
}

O2M_INLINE const uint8_t *o2m_frame_row(const uint8_t *place, int row)
{
    o2m_frame frame;
    memcpy(&frame, place, sizeof frame);
    return frame.start + (size_t)row * frame.step;
}

#endif
