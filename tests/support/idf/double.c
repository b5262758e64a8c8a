#include "double.h"

__thread TaskHandle_t this_task;
int tasks_created;

int xPortGetCoreID(void) { return this_task->core; }
int xTaskGetSchedulerState(void) { return this_task ? taskSCHEDULER_RUNNING : 1; }
UBaseType_t uxTaskPriorityGet(TaskHandle_t task) { return (task ? task : this_task)->priority; }
void vTaskPrioritySet(TaskHandle_t task, UBaseType_t priority) { task->priority = priority; }
void xTaskNotifyGive(TaskHandle_t task) { xSemaphoreGive(&task->notifications); }

unsigned ulTaskNotifyTake(int clear, int ticks)
{
    (void)clear;
    return xSemaphoreTake(&this_task->notifications, ticks);
}

static void *start(void *task)
{
    this_task = task;
    this_task->code(this_task->argument);
    return NULL;
}

TaskHandle_t xTaskCreateStaticPinnedToCore(void (*code)(void *), const char *name, size_t depth,
                                           void *argument, UBaseType_t priority, StackType_t *stack,
                                           StaticTask_t *task, int core)
{
    (void)name, (void)depth, (void)stack;
    pthread_t thread;
    *task = (StaticTask_t){.code = code, .argument = argument, .core = core, .priority = priority};
    xSemaphoreCreateBinaryStatic(&task->notifications);
    tasks_created++;
    pthread_create(&thread, NULL, start, task);
    pthread_detach(thread);
    return task;
}

SemaphoreHandle_t xSemaphoreCreateBinaryStatic(StaticSemaphore_t *semaphore)
{
    pthread_mutex_init(&semaphore->lock, NULL);
    pthread_cond_init(&semaphore->changed, NULL);
    semaphore->count = 0;
    return semaphore;
}

void xSemaphoreGive(SemaphoreHandle_t semaphore)
{
    pthread_mutex_lock(&semaphore->lock);
    semaphore->count = 1;
    pthread_cond_signal(&semaphore->changed);
    pthread_mutex_unlock(&semaphore->lock);
}

unsigned xSemaphoreTake(SemaphoreHandle_t semaphore, int ticks)
{
    (void)ticks;
    pthread_mutex_lock(&semaphore->lock);
    while (!semaphore->count) {
        pthread_cond_wait(&semaphore->changed, &semaphore->lock);
    }
    semaphore->count = 0;
    pthread_mutex_unlock(&semaphore->lock);
    return pdTRUE;
}

uint8_t psram[1 << 20] __attribute__((aligned(64)));
size_t psram_used;
int chip_revision = 300;

void *heap_caps_aligned_alloc(size_t align, size_t bytes, unsigned caps)
{
    const size_t start = (psram_used + align - 1) / align * align;
    if (!(caps & MALLOC_CAP_SPIRAM) || start + bytes > sizeof psram) {
        return NULL;
    }
    psram_used = start + bytes;
    return psram + start;
}

extern const char etext[], __data_start[];
bool esp_ptr_in_drom(const void *address) { return (uintptr_t)address - (uintptr_t)etext < (uintptr_t)(__data_start - etext); }
bool esp_ptr_external_ram(const void *address) { return (uintptr_t)address - (uintptr_t)psram < sizeof psram; }
void esp_chip_info(esp_chip_info_t *info) { info->revision = chip_revision; }

bool preload_is_done = true;

#define RECORDED(cache)                                                                        \
    uint32_t Cache_Start_##cache##_Preload(uint32_t address, uint32_t bytes, uint32_t order) { \
        printf("start " #cache " %x %u %u\n", address, bytes, order);                          \
        return 7;                                                                              \
    }                                                                                          \
    uint32_t Cache_##cache##_Preload_Done(void) { return preload_is_done; }                    \
    void Cache_End_##cache##_Preload(uint32_t autoload) { printf("end " #cache " %u\n", autoload); }

RECORDED(DCache)
RECORDED(L2_Cache)
