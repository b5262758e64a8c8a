/* As much of ESP-IDF as generated code calls. Every header that it includes leads here. */
#ifndef IDF_DOUBLE_H
#define IDF_DOUBLE_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef unsigned UBaseType_t;
typedef uint8_t StackType_t;
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned count;
} StaticSemaphore_t, *SemaphoreHandle_t;
typedef struct {
    void (*code)(void *);
    void *argument;
    int core;
    UBaseType_t priority;
    StaticSemaphore_t notifications;
} StaticTask_t, *TaskHandle_t;

enum { pdTRUE = 1, portMAX_DELAY = -1, portNUM_PROCESSORS = 2, configMINIMAL_STACK_SIZE = 768 };
enum { taskSCHEDULER_RUNNING = 2 };

extern __thread TaskHandle_t this_task; /* Null before the scheduler starts. */
extern int tasks_created;

int xPortGetCoreID(void);
int xTaskGetSchedulerState(void);
UBaseType_t uxTaskPriorityGet(TaskHandle_t task);
void vTaskPrioritySet(TaskHandle_t task, UBaseType_t priority);
TaskHandle_t xTaskCreateStaticPinnedToCore(void (*code)(void *), const char *name, size_t depth,
                                           void *argument, UBaseType_t priority, StackType_t *stack,
                                           StaticTask_t *task, int core);
void xTaskNotifyGive(TaskHandle_t task);
unsigned ulTaskNotifyTake(int clear, int ticks);
SemaphoreHandle_t xSemaphoreCreateBinaryStatic(StaticSemaphore_t *semaphore);
void xSemaphoreGive(SemaphoreHandle_t semaphore);
unsigned xSemaphoreTake(SemaphoreHandle_t semaphore, int ticks);

#define IRAM_ATTR __attribute__((section(".iram1")))
#define DRAM_ATTR __attribute__((section(".dram1")))
#define EXT_RAM_BSS_ATTR __attribute__((section(".ext_ram.bss")))
#define ESP_LOGE(tag, ...) fprintf(stderr, __VA_ARGS__)
#define ESP_IDF_VERSION_VAL(major, minor, patch) ((major) << 16 | (minor) << 8 | (patch))
#ifndef ESP_IDF_VERSION
#define ESP_IDF_VERSION ESP_IDF_VERSION_VAL(5, 5, 1)
#endif

enum { MALLOC_CAP_SPIRAM = 1 << 10, MALLOC_CAP_8BIT = 1 << 2 };
typedef struct {
    int revision;
} esp_chip_info_t;
extern uint8_t psram[1 << 20];
extern size_t psram_used;
extern int chip_revision;

void *heap_caps_aligned_alloc(size_t align, size_t bytes, unsigned caps);
bool esp_ptr_in_drom(const void *address);
bool esp_ptr_external_ram(const void *address);
void esp_chip_info(esp_chip_info_t *info);

/* These print their calls. */
extern bool preload_is_done;
uint32_t Cache_Start_DCache_Preload(uint32_t address, uint32_t bytes, uint32_t order);
uint32_t Cache_DCache_Preload_Done(void);
void Cache_End_DCache_Preload(uint32_t autoload);
uint32_t Cache_Start_L2_Cache_Preload(uint32_t address, uint32_t bytes, uint32_t order);
uint32_t Cache_L2_Cache_Preload_Done(void);
void Cache_End_L2_Cache_Preload(uint32_t autoload);

#endif
