/* The detector on the host: reads 16-bit PCM from standard input, and prints each whistle. */
#include <stdio.h>

#include "main/detector.h"

int main(void)
{
    int16_t pcm[WHISTLE_INPUT_0_STEP];
    for (long call = 1; fread(pcm, sizeof pcm, 1, stdin) == 1; call++) {
        const int heard = detector_feed(pcm);
        if (heard != DETECTOR_NOTHING) {
            const double seconds = (double)call * WHISTLE_INPUT_0_STEP / DETECTOR_RATE;
            printf("%.2f s: %s\n", seconds, whistle_class_name(heard));
        }
    }
    return 0;
}
