/* All that the firmware needs of a chip. Output goes through printf(). */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void board_init(void);

/* The next byte from the serial port, or -1 after a short sleep if there is none. */
int board_read(void);

/* A counter that may wrap, and what it counts. */
uint32_t board_cycles(void);
extern const char board_cycle_unit[];

/* Called often during long work: lets other tasks run, and feeds the watchdog. */
void board_yield(void);

#endif
