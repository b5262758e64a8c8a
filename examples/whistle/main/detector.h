/* Turns the model's scores, which come every 10 ms and flicker, into one detection for each sound. */
#ifndef DETECTOR_H
#define DETECTOR_H

#include "whistle.h"

#define DETECTOR_RATE 16000
#define DETECTOR_NOTHING (-1)

/* Forgets all sound so far. Call it after a gap in the sound. */
void detector_reset(void);

/* Takes the next WHISTLE_INPUT_0_STEP samples. Gives a class that has just been heard, or
 * DETECTOR_NOTHING. */
int detector_feed(const int16_t *pcm);

#endif
