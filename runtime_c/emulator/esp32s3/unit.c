/* Executes the instructions that the macros of verify/vector/esp32s3.py stand for.
 *
 * This runs inside the trap handler of start-xtensa.S, with the call0 ABI. The ESP8266's GCC
 * builds it, so it contains nothing that traps again and leaves the LOOP registers alone. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "../onnx2mcu_meter.h"

#include "state.h"

#include "access.h"
#include "lanes.h"
#include "sums.h"
#include "moves.h"
#include "scalar.h"

static Site find(uint32_t pc)
{
    enum { BUCKETS = 1 << 16 };
    extern struct instruction __esp32s3_start[], __esp32s3_end[];
    static struct instruction *buckets[BUCKETS];
    static bool indexed;
    if (!indexed) {
        for (struct instruction *i = __esp32s3_start; i < __esp32s3_end; i++) {
            i->next = buckets[i->pc % BUCKETS];
            buckets[i->pc % BUCKETS] = i;
        }
        indexed = true;
    }
    Site i = buckets[pc % BUCKETS];
    while (i && i->pc != pc)
        i = i->next;
    return i;
}

/* Executes the instruction at `pc` and returns its size, or 0 if it is really illegal.
 * `distance` is 1 if the instruction before it came here too. */
int esp32s3_execute(uint32_t distance, uint32_t pc, uint32_t shift_register)
{
    static uint16_t unfinished;
    Site i = find(pc);
    if (!i) {
        unfinished = 0;
        return unaligned_access((const uint8_t *)pc);
    }
    current = i;
    if (distance == 1 && (unfinished & i->needs))
        onnx2mcu_meter_stalls++;
    unfinished = i->finishes;

    /* In this order every step sees the registers as they were before the instruction. */
    sar = shift_register;
    if (i->store)
        i->store(i);
    if (i->operation)
        i->operation(i);
    if (i->shifts_pair)
        realign(i, &q[i->q0]);
    if (i->load)
        i->load(i);
    if (i->as < 16)
        a[i->as] += a[i->ad] + i->step;
    return i->size;
}
