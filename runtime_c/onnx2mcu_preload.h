/* Has the cache of an ESP32-S3 or P4 fetch a block while the core computes. These are functions in
 * ROM with no public API, so they are called only under the releases whose headers were read. */
#ifndef ONNX2MCU_PRELOAD_H
#define ONNX2MCU_PRELOAD_H

#include <stdbool.h>

#include "onnx2mcu_base.h"

#if defined(CONFIG_IDF_TARGET_ESP32S3) || defined(CONFIG_IDF_TARGET_ESP32P4)
#include "esp_idf_version.h"
#if ESP_IDF_VERSION < ESP_IDF_VERSION_VAL(5, 0, 0) || ESP_IDF_VERSION >= ESP_IDF_VERSION_VAL(6, 2, 0)
#pragma message("--preload needs ESP-IDF v5.0 to v6.1, and does nothing in this build.")
#elif defined(CONFIG_IDF_TARGET_ESP32S3)
#include "esp32s3/rom/cache.h"
#define O2M_ROM_PRELOAD(verb, state) Cache##verb##_DCache_Preload##state
#else
#include "esp32p4/rom/cache.h"
#define O2M_ROM_PRELOAD(verb, state) Cache##verb##_L2_Cache_Preload##state
#endif
#endif

typedef struct {
    bool has_started;
    uint32_t autoload; /* A start suspends it, and the end restores it. */
} o2m_preload;

#ifdef O2M_ROM_PRELOAD
#include "esp_memory_utils.h"

/* It never waits: while an earlier preload is under way, this one is left out. */
O2M_INLINE o2m_preload o2m_start_preload(bool wanted, const void *block, uint32_t bytes)
{
    o2m_preload preload = {false, 0};
    if (wanted && (esp_ptr_in_drom(block) || esp_ptr_external_ram(block)) && O2M_ROM_PRELOAD(, _Done)()) {
        preload.has_started = true;
        preload.autoload = O2M_ROM_PRELOAD(_Start, )((uint32_t)(uintptr_t)block, bytes, 0);
    }
    return preload;
}

O2M_INLINE void o2m_end_preload(o2m_preload preload)
{
    if (preload.has_started) {
        O2M_ROM_PRELOAD(_End, )(preload.autoload);
    }
}
#else
#define o2m_start_preload(wanted, block, bytes) {false, 0}
#define o2m_end_preload(preload) (void)(preload)
#endif

#endif
