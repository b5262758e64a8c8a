#include "detector.h"

#include <string.h>

#if WHISTLE_INPUT_0_BYTES != 2 * WHISTLE_INPUT_0_STEP || WHISTLE_INPUT_0_EXPONENT != -15
#error "The model must take 16-bit PCM. Compile it with --quantize and --stream."
#endif

#define BACKGROUND 0
#define SMOOTHING 8 /* The calls that a running mean takes to follow the score. */

/* A running mean is held as SMOOTHING times the stored score. The compiler works these out. */
#define LEVEL(probability) ((int32_t)(SMOOTHING * (probability) / WHISTLE_OUTPUT_0_SCALE))
#define ON LEVEL(0.8)
#define OFF LEVEL(0.4)

static int32_t means[WHISTLE_OUTPUT_0_COUNT];
static int heard = DETECTOR_NOTHING; /* It must fade before anything is reported again. */

void detector_reset(void)
{
    whistle_reset();
    memset(means, 0, sizeof means);
    heard = DETECTOR_NOTHING;
}

int detector_feed(const int16_t *pcm)
{
    memcpy(whistle_input_0(), pcm, WHISTLE_INPUT_0_BYTES);
    if (whistle_invoke() != ONNX2MCU_OK) {
        return DETECTOR_NOTHING;
    }
    int best = 0;
    for (int i = 0; i < WHISTLE_OUTPUT_0_COUNT; i++) {
        means[i] += whistle_output_0()[i] - WHISTLE_OUTPUT_0_ZERO_POINT - means[i] / SMOOTHING;
        best = means[i] > means[best] ? i : best;
    }
    if (heard != DETECTOR_NOTHING) {
        heard = means[heard] < OFF ? DETECTOR_NOTHING : heard;
        return DETECTOR_NOTHING;
    }
    if (best != BACKGROUND && means[best] > ON) {
        heard = best;
    }
    return heard;
}
