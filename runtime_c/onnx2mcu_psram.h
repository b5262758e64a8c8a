/* PSRAM under ESP-IDF and Arduino-ESP32. */
#ifndef ONNX2MCU_PSRAM_H
#define ONNX2MCU_PSRAM_H

#include "onnx2mcu_base.h"

#ifdef CONFIG_SPIRAM
#include <stdbool.h>

#include "esp_chip_info.h"
#include "esp_heap_caps.h"
#include "esp_log.h"
#include "esp_memory_utils.h"

/* Zeroed, and never freed. */
static inline void *o2m_psram(size_t bytes, size_t align)
{
    void *block = heap_caps_aligned_alloc(align, bytes, MALLOC_CAP_SPIRAM | MALLOC_CAP_8BIT);
    if (block == NULL) {
        ESP_LOGE("onnx2mcu", "No %u bytes of PSRAM are free. Is it enabled, in the right mode?", (unsigned)bytes);
        return NULL;
    }
    return memset(block, 0, bytes);
}

/* Or the constant where it lies, if there is no room. */
static inline const void *o2m_copy_in_psram(const void *constant, size_t bytes, size_t align)
{
    void *copy = o2m_psram(bytes, align);
    return copy ? memcpy(copy, constant, bytes) : constant;
}

/* Before revision 3 an ESP32 can lose a store to PSRAM. The compiler works around that in C only. */
static inline bool o2m_loses_stores(const void *arena)
{
    esp_chip_info_t chip;
    if (!esp_ptr_external_ram(arena)) {
        return false;
    }
    esp_chip_info(&chip);
    if (chip.revision < 300) {
        ESP_LOGE("onnx2mcu", "On this ESP32 revision, an arena in PSRAM needs a compile with --arena psram.");
    }
    return chip.revision < 300;
}
#endif

#endif
