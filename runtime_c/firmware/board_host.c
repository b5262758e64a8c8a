/* board.h for a PC, with or without ESP-IDF's linux target. Standard input is the serial port. */
#ifdef ESP_PLATFORM
#include "sdkconfig.h"
#else
#define _POSIX_C_SOURCE 200809L
#endif
#include "board.h"

#if !defined(ESP_PLATFORM) || CONFIG_IDF_TARGET_LINUX
#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

const char board_cycle_unit[] = "microseconds";

void board_init(void) {}

int board_read(void)
{
    unsigned char byte;
    const ssize_t count = read(STDIN_FILENO, &byte, 1);
    if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) {
        exit(0);
    }
    return count == 1 ? byte : -1;
}

uint32_t board_cycles(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000000u + (uint32_t)(now.tv_nsec / 1000);
}

void board_yield(void) {}

#ifndef ESP_PLATFORM
void app_main(void);

int main(void)
{
    app_main();
    return 0;
}
#endif
#endif
