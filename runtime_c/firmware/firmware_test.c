/* Compares the chip's answers with those that the host worked out. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "board.h"
#include "firmware.h"
#include "firmware_model.h"

static float element(const uint8_t *bytes, const model_tensor *tensor)
{
    float real;
    uint32_t word = 0;
    const uint32_t sign = (uint32_t)1 << (8 * tensor->width - 1);
    memcpy(&word, bytes, tensor->width);
    memcpy(&real, &word, sizeof real);
    return tensor->kind == 'f' ? real : (float)(tensor->kind == 'i' ? word ^ sign : word);
}

/* The first element that differs, or -1. */
static long first_difference(const model_tensor *output, const uint8_t *wanted)
{
    const uint8_t *got = model_arena() + output->offset;
    for (uint32_t at = 0; at < output->bytes; at += output->width) {
        bool same = memcmp(got + at, wanted + at, output->width) == 0;
        if (!same && output->tolerance > 0.0f) {
            const float a = element(got + at, output), b = element(wanted + at, output);
            same = fabsf(a - b) <= output->tolerance || (isnan(a) && isnan(b));
        }
        if (!same) {
            return (long)(at / output->width);
        }
    }
    return -1;
}

/* Folders of format 1 have no such test. */
static bool run_layers(void)
{
#ifdef MODEL_SELF_TEST_IN
    int layer;
    if (!MODEL_SELF_TEST_IN(model_arena(), MODEL_ARENA_BYTES, &layer)) {
        if (layer < 0) {
            printf("FAIL: the model stopped with an error in its self-test\n");
            return false;
        }
        const bool is_streamed = layer > 0 && !model_layers[layer - 1].has_hook;
        printf("FAIL: the first wrong layer is %s%s\n", model_layers[layer].text,
               is_streamed ? ", or one streamed with it" : "");
        return false;
    }
#endif
    return true;
}

static void print_remedy(void)
{
#if defined(MODEL_SELF_TEST_IN) && !defined(O2M_NO_ASSEMBLY)
    printf("Define O2M_NO_ASSEMBLY, as CMakeLists.txt shows, to build the kernels as C.\n");
#endif
    printf("`onnx2mcu verify --port` compares the chip with the host value by value.\n");
}

static bool run_vectors(void)
{
    const uint8_t *next = model_vectors;
    for (int vector = 0; vector < MODEL_VECTOR_COUNT; vector++) {
        for (const model_tensor *input = model_inputs; input->width; next += input++->bytes) {
            if (input->kind == 'F') {
                firmware_frame = next;
            } else {
                memcpy(model_arena() + input->offset, next, input->bytes);
            }
        }
        const int status = firmware_invoke(NULL);
        if (status != ONNX2MCU_OK) {
            printf("FAIL: test vector %d gave status %d\n", vector, status);
            return false;
        }
        for (const model_tensor *output = model_outputs; output->width; next += output++->bytes) {
            const long at = first_difference(output, next);
            if (at >= 0) {
                printf("FAIL: test vector %d differs from the host in output %d, element %ld\n",
                       vector, (int)(output - model_outputs), at);
                return false;
            }
        }
    }
    printf("PASS: %d test vectors equal the host's %s\n", MODEL_VECTOR_COUNT, MODEL_AGREEMENT);
    return true;
}

static void print_layers(void)
{
    uint64_t total = 0;
    printf("%12s  layer\n", board_cycle_unit);
    for (int index = 0; index < MODEL_LAYER_COUNT; index++) {
        if (model_layers[index].has_hook) {
            total += firmware_cycles(index);
            printf("%12lu  %s\n", (unsigned long)firmware_cycles(index), model_layers[index].text);
        } else {
            printf("%12s  %s\n", "with next", model_layers[index].text);
        }
        board_yield();
    }
    /* Small C libraries can't print 64 bits. */
    const unsigned long millions = (unsigned long)(total / 1000000);
    printf("%6.0lu%6.*lu  in all\n", millions, millions ? 6 : 1, (unsigned long)(total % 1000000));
}

bool firmware_self_test(void)
{
    printf("onnx2mcu model %s, fingerprint %s\n", MODEL_NAME, MODEL_FINGERPRINT);
    model_reset();
    const bool passed = run_layers() && run_vectors();
    if (!passed) {
        print_remedy();
    }
    model_reset();
    if (passed) {
        print_layers();
    }
    fflush(stdout);
    return passed;
}
