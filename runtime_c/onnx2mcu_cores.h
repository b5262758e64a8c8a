/* Runs the two halves of a layer: on two cores under ESP-IDF and Arduino-ESP32, or else in turn. */
#ifndef ONNX2MCU_CORES_H
#define ONNX2MCU_CORES_H

#include <stdbool.h>

#include "onnx2mcu_base.h"

typedef void o2m_work(void *context, int part);

typedef struct {
    void (*run)(uint8_t *arena, void *scratch, int first, int last);
    uint8_t *arena;
    void *scratch;
    int first, last;
} o2m_half;

__attribute__((unused)) static O2M_CODE void o2m_run_half(void *halves, int part)
{
    const o2m_half *half = (const o2m_half *)halves + part;
    half->run(half->arena, half->scratch, half->first, half->last);
}

#ifndef O2M_WORKER
#if defined(ESP_PLATFORM) && !defined(CONFIG_FREERTOS_UNICORE)
#define O2M_WORKER 1
#else
#define O2M_WORKER 0
#endif
#endif

#if O2M_WORKER
#include "freertos/FreeRTOS.h"
#include "freertos/semphr.h"
#include "freertos/task.h"

/* Beyond the port's least: a layer's frames, and the saved FPU and vector registers. */
#ifndef O2M_WORKER_STACK_BYTES
#define O2M_WORKER_STACK_BYTES 2560
#endif

typedef struct {
    int is_taken; /* By one caller at a time, who alone touches the rest. */
    int core;
    o2m_work *work;
    void *context;
    TaskHandle_t task;
    SemaphoreHandle_t done; /* The caller's task notifications are the application's. */
    StaticTask_t task_memory;
    StaticSemaphore_t done_memory;
    StackType_t stack[configMINIMAL_STACK_SIZE + O2M_WORKER_STACK_BYTES / sizeof(StackType_t)];
} o2m_worker;

static inline void o2m_serve(void *argument)
{
    o2m_worker *worker = argument;
    for (;;) {
        if (ulTaskNotifyTake(pdTRUE, portMAX_DELAY)) {
            __atomic_load_n(&worker->work, __ATOMIC_ACQUIRE)(worker->context, 1);
            __atomic_store_n(&worker->work, NULL, __ATOMIC_RELEASE);
            xSemaphoreGive(worker->done);
        }
    }
}

/* The first caller pins the worker to the core that it is not on itself. */
static inline bool o2m_can_help(o2m_worker *worker)
{
    const int other_core = portNUM_PROCESSORS - 1 - (int)xPortGetCoreID();
    const UBaseType_t priority = uxTaskPriorityGet(NULL);
    if (worker->task == NULL) {
        worker->core = other_core;
        worker->done = xSemaphoreCreateBinaryStatic(&worker->done_memory);
        worker->task = xTaskCreateStaticPinnedToCore(
            o2m_serve, "onnx2mcu", sizeof worker->stack / sizeof(StackType_t), worker, priority,
            worker->stack, &worker->task_memory, other_core);
    }
    if (worker->task == NULL || worker->core != other_core) {
        return false;
    }
    if (uxTaskPriorityGet(worker->task) != priority) {
        vTaskPrioritySet(worker->task, priority);
    }
    return true;
}

/* False, with nothing done, if the worker is busy or on this core. So no task waits for another. */
static inline bool o2m_ran_on_both(o2m_work *work, void *context)
{
    static o2m_worker worker;
    if (xTaskGetSchedulerState() != taskSCHEDULER_RUNNING
        || __atomic_exchange_n(&worker.is_taken, 1, __ATOMIC_ACQUIRE)) {
        return false;
    }
    const bool helps = o2m_can_help(&worker);
    if (helps) {
        worker.context = context;
        __atomic_store_n(&worker.work, work, __ATOMIC_RELEASE);
        xTaskNotifyGive(worker.task);
        work(context, 0);
        do {
            xSemaphoreTake(worker.done, portMAX_DELAY);
        } while (__atomic_load_n(&worker.work, __ATOMIC_ACQUIRE) != NULL);
    }
    __atomic_store_n(&worker.is_taken, 0, __ATOMIC_RELEASE);
    return helps;
}
#else
#define o2m_ran_on_both(work, context) false
#endif

#endif
