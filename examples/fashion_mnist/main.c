/* Classifies one image with the C that `onnx2mcu compile --name fashion` writes. */
#include <stdio.h>

#include "fashion.h"

enum { SIDE = 28 };

static const char *const CLASSES[FASHION_OUTPUT_0_COUNT] = {
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot",
};

/* Stands in for a camera: a waist and two legs, light on black. */
static void draw_trousers(float *image)
{
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) {
            int between_legs = row >= 9 && (column == 13 || column == 14);
            int cloth = column >= 9 && column <= 18 && !between_legs;
            image[row * SIDE + column] = cloth ? 200.0f : 0.0f;
        }
}

int main(void)
{
    static float image[FASHION_INPUT_0_COUNT];
    float probabilities[FASHION_OUTPUT_0_COUNT];
    draw_trousers(image);

    /* fashion_run() takes the ONNX model's own types. To skip its conversions, fill
     * fashion_input_0(), call fashion_invoke() and read fashion_output_0(). */
    onnx2mcu_status status = fashion_run(image, probabilities);
    if (status != ONNX2MCU_OK) {
        fprintf(stderr, "fashion_run returned %d\n", (int)status);
        return 1;
    }

    int best = 0;
    for (int i = 1; i < FASHION_OUTPUT_0_COUNT; i++)
        if (probabilities[i] > probabilities[best])
            best = i;
    printf("%s (%.0f%%)\n", CLASSES[best], 100.0 * probabilities[best]);
    return 0;
}
