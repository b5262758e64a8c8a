/* Listens to an I2S microphone, such as an INMP441 with L/R tied low, and prints each whistle. */
#include <stdio.h>

#include "detector.h"
#include "driver/i2s_std.h"
#include "esp_attr.h"
#include "esp_err.h"

#define CLOCK_PIN 4
#define WORD_SELECT_PIN 5
#define DATA_PIN 18
#define GAIN_BITS 2 /* Such microphones are quiet. Each bit is 6 dB. */
#define TIMEOUT_MS 1000

static volatile bool lost_sound;

static bool IRAM_ATTR note_overflow(i2s_chan_handle_t channel, i2s_event_data_t *event, void *user)
{
    (void)channel, (void)event, (void)user;
    lost_sound = true;
    return false;
}

static i2s_chan_handle_t open_microphone(void)
{
    i2s_chan_config_t channel = I2S_CHANNEL_DEFAULT_CONFIG(I2S_NUM_AUTO, I2S_ROLE_MASTER);
    channel.dma_frame_num = WHISTLE_INPUT_0_STEP; /* One buffer for each call. */
    i2s_std_config_t format = {
        .clk_cfg = I2S_STD_CLK_DEFAULT_CONFIG(DETECTOR_RATE),
        .slot_cfg = I2S_STD_PHILIPS_SLOT_DEFAULT_CONFIG(I2S_DATA_BIT_WIDTH_32BIT, I2S_SLOT_MODE_MONO),
        .gpio_cfg = {
            .mclk = I2S_GPIO_UNUSED,
            .bclk = CLOCK_PIN,
            .ws = WORD_SELECT_PIN,
            .dout = I2S_GPIO_UNUSED,
            .din = DATA_PIN,
        },
    };
    format.slot_cfg.slot_mask = I2S_STD_SLOT_LEFT;
    const i2s_event_callbacks_t callbacks = {.on_recv_q_ovf = note_overflow};

    i2s_chan_handle_t microphone;
    ESP_ERROR_CHECK(i2s_new_channel(&channel, NULL, &microphone));
    ESP_ERROR_CHECK(i2s_channel_init_std_mode(microphone, &format));
    ESP_ERROR_CHECK(i2s_channel_register_event_callback(microphone, &callbacks, NULL));
    ESP_ERROR_CHECK(i2s_channel_enable(microphone));
    return microphone;
}

/* The microphone's 24 bits lie at the top of each 32-bit slot. */
static int16_t as_pcm(int32_t slot)
{
    const int32_t value = slot >> (16 - GAIN_BITS);
    return (int16_t)(value > INT16_MAX ? INT16_MAX : value < INT16_MIN ? INT16_MIN : value);
}

void app_main(void)
{
    static int32_t slots[WHISTLE_INPUT_0_STEP];
    static int16_t pcm[WHISTLE_INPUT_0_STEP];
    const i2s_chan_handle_t microphone = open_microphone();
    for (;;) {
        size_t bytes; /* ESP_OK means that all have come. */
        ESP_ERROR_CHECK(i2s_channel_read(microphone, slots, sizeof slots, &bytes, TIMEOUT_MS));
        if (lost_sound) {
            lost_sound = false;
            detector_reset();
            puts("Sound was lost: the loop is too slow.");
        }
        for (int i = 0; i < WHISTLE_INPUT_0_STEP; i++) {
            pcm[i] = as_pcm(slots[i]);
        }
        const int heard = detector_feed(pcm);
        if (heard != DETECTOR_NOTHING) {
            puts(whistle_class_name(heard));
        }
    }
}
