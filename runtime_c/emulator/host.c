/* onnx2mcu_meter.h on the machine that runs onnx2mcu. */
#include <stdio.h>

#include "onnx2mcu_meter.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#define MAKE_BINARY(stream) _setmode(_fileno(stream), _O_BINARY)
#else
#define MAKE_BINARY(stream) (void)0
#endif

uint64_t onnx2mcu_meter_instructions(void) { return 0; }

size_t onnx2mcu_meter_read(void *data, size_t size)
{
    MAKE_BINARY(stdin);
    return fread(data, 1, size, stdin);
}

void onnx2mcu_meter_write(const void *data, size_t size)
{
    MAKE_BINARY(stdout);
    fwrite(data, 1, size, stdout);
    fflush(stdout);
}
