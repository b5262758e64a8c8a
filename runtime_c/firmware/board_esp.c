/* board.h for the ESP32 family. */
#ifdef ESP_PLATFORM
#include "sdkconfig.h"
#endif
#include "board.h"

#if defined(ESP_PLATFORM) && !CONFIG_IDF_TARGET_LINUX
#include <stdio.h>

#include "esp_cpu.h"
#include "freertos/FreeRTOS.h"
#include "freertos/task.h"

/* The console prints to both connectors of a board, so requests may come from either. */
#if CONFIG_ESP_CONSOLE_UART
#include "driver/uart.h"
#endif
#if CONFIG_ESP_CONSOLE_USB_SERIAL_JTAG || CONFIG_ESP_CONSOLE_SECONDARY_USB_SERIAL_JTAG
#include "driver/usb_serial_jtag.h"
#define HAS_USB_SERIAL
#endif

const char board_cycle_unit[] = "cycles";

void board_init(void)
{
#if CONFIG_ESP_CONSOLE_UART
    ESP_ERROR_CHECK(uart_driver_install(CONFIG_ESP_CONSOLE_UART_NUM, 1024, 0, 0, NULL, 0));
#endif
#ifdef HAS_USB_SERIAL
    usb_serial_jtag_driver_config_t usb = {.tx_buffer_size = 256, .rx_buffer_size = 1024};
    ESP_ERROR_CHECK(usb_serial_jtag_driver_install(&usb));
#endif
}

int board_read(void)
{
    uint8_t byte = 0;
#if CONFIG_ESP_CONSOLE_UART
    if (uart_read_bytes(CONFIG_ESP_CONSOLE_UART_NUM, &byte, 1, 0) == 1) {
        return byte;
    }
#elif CONFIG_ESP_CONSOLE_USB_CDC
    if (fread(&byte, 1, 1, stdin) == 1) {
        return byte;
    }
    clearerr(stdin);
#endif
#ifdef HAS_USB_SERIAL
    if (usb_serial_jtag_read_bytes(&byte, 1, 0) == 1) {
        return byte;
    }
#endif
    (void)byte;
    vTaskDelay(1);
    return -1;
}

uint32_t board_cycles(void)
{
    return esp_cpu_get_cycle_count();
}

void board_yield(void)
{
    static TickType_t rested;
    if (xTaskGetTickCount() - rested >= pdMS_TO_TICKS(500)) {
        vTaskDelay(2); /* One tick may end at once, before the idle task has run. */
        rested = xTaskGetTickCount();
    }
}
#endif
