/* The layer hook: it counts cycles and keeps the watchdog fed. */
#include "board.h"
#include "firmware.h"
#include "firmware_model.h"

const uint8_t *firmware_frame;

static uint32_t cycles[MODEL_LAYER_COUNT + 1];
static uint32_t started;
static void (*at_each_hook)(int);

void model_after_layer(int index)
{
    cycles[index] = board_cycles() - started;
    if (at_each_hook) {
        at_each_hook(index);
    }
    board_yield();
    started = board_cycles();
}

int firmware_invoke(void (*pause)(int hook))
{
    at_each_hook = pause;
    started = board_cycles();
    const int status = model_invoke();
    at_each_hook = NULL;
    return status;
}

uint32_t firmware_cycles(int hook)
{
    return cycles[hook];
}
