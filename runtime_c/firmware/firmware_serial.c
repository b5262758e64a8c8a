/* Requests and replies are lines of text, each with a number and a CRC, so that they can share the
 * port with logs. The host repeats a request until it is answered. Numbers are hexadecimal.
 *
 *   ?o2m SESSION NUMBER COMMAND ARGUMENTS *CRC      !o2m SESSION NUMBER ANSWER *CRC
 *
 *   H               begins a session   -> ok PROTOCOL FINGERPRINT NAME UNIT
 *   W OFFSET BYTES  writes the arena   -> ok
 *   R OFFSET COUNT  reads it           -> ok BYTES
 *   F OFFSET BYTES  writes the frame   -> ok, or full if the heap has no room for one
 *   Z               resets the state   -> ok
 *   I               invokes the model  -> done STATUS
 *   S               runs to a hook     -> at HOOK, or done STATUS
 *   C HOOK          the cycles to it   -> ok CYCLES
 *   P ON            preloads or not    -> ok, or bad without --preload
 *
 * Any other session is answered with `lost`, which is how the host learns of a reset. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "firmware.h"
#include "firmware_model.h"

enum { PROTOCOL = 1, MOST_BYTES = 96, LONGEST_LINE = 2 * MOST_BYTES + 64 };

static char request[LONGEST_LINE], reply[LONGEST_LINE];
static unsigned long session, number;
static bool stepping;
static char held_command;

static uint32_t crc32_of(const char *text, size_t length)
{
    uint32_t crc = UINT32_MAX;
    while (length--) {
        crc ^= (uint8_t)*text++;
        for (int bit = 0; bit < 8; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0u);
        }
    }
    return ~crc;
}

static void send_again(void)
{
    printf("\n!o2m %s*%08lx\n", reply, (unsigned long)crc32_of(reply, strlen(reply)));
    fflush(stdout);
}

/* Where the answer goes. */
static char *begin_reply(unsigned long to_session, unsigned long to_number)
{
    return reply + sprintf(reply, "%lx %lx ", to_session, to_number);
}

static void answer(const char *word, unsigned long value)
{
    sprintf(begin_reply(session, number), "%s %lx ", word, value);
    send_again();
}

/* The next line whose CRC is right, from SESSION to ARGUMENTS. */
static char *receive(void)
{
    for (size_t length = 0;; board_yield()) {
        const int byte = board_read();
        if (byte == '?') {
            length = 0;
        } else if (byte == '\n' || byte == '\r') {
            request[length] = '\0';
            length = 0;
            char *text = request + 4, *star = strchr(request, '*');
            if (star && strncmp(request, "o2m ", 4) == 0
                && strtoul(star + 1, NULL, 16) == crc32_of(text, (size_t)(star - text))) {
                *star = '\0';
                return text;
            }
        } else if (byte >= 0 && length < sizeof request - 1) {
            request[length++] = (char)byte;
        }
    }
}

static bool lies_within(unsigned long size, unsigned long offset, unsigned long count)
{
    return count <= MOST_BYTES && offset <= size && count <= size - offset;
}

static void write_bytes(uint8_t *memory, unsigned long size, unsigned long offset, const char *digits)
{
    const size_t count = strspn(digits, "0123456789abcdef") / 2;
    for (size_t i = 0; i < count && lies_within(size, offset, count); i++) {
        const char pair[] = {digits[2 * i], digits[2 * i + 1], '\0'};
        memory[offset + i] = (uint8_t)strtoul(pair, NULL, 16);
    }
    answer(lies_within(size, offset, count) ? "ok" : "bad", 0);
}

/* On the heap, which takes in PSRAM, and only once a host asks. */
static void write_frame(unsigned long offset, const char *digits)
{
    static uint8_t *frame;
    if (frame == NULL && (frame = calloc(MODEL_FRAME_BYTES, 1)) == NULL) {
        answer("full", 0);
        return;
    }
    firmware_frame = frame;
    write_bytes(frame, MODEL_FRAME_BYTES, offset, digits);
}

static void read_arena(unsigned long offset, unsigned long count)
{
    if (!lies_within(MODEL_ARENA_BYTES, offset, count)) {
        answer("bad", 0);
        return;
    }
    char *end = begin_reply(session, number);
    end += sprintf(end, "ok ");
    for (unsigned long i = 0; i < count; i++) {
        end += sprintf(end, "%02x", model_arena()[offset + i]);
    }
    strcpy(end, " ");
    send_again();
}

/* Answers requests until one needs the model to run, to go on or to stop, and returns its command. */
static char serve_until_run(void)
{
    for (;;) {
        char *rest = receive();
        const unsigned long its_session = strtoul(rest, &rest, 16);
        const unsigned long its_number = strtoul(rest, &rest, 16);
        const char command = rest[0] ? rest[1] : '\0';
        const unsigned long first = strtoul(command ? rest + 2 : rest, &rest, 16);
        if (command != 'H' && its_session != session) {
            session = 0;
            strcpy(begin_reply(its_session, its_number), "lost ");
            send_again();
            continue;
        }
        if (its_session == session && its_number == number) {
            send_again(); /* The reply was lost. Running twice would advance the state twice. */
            continue;
        }
        session = its_session;
        number = its_number;
        if (command == 'W') {
            write_bytes(model_arena(), MODEL_ARENA_BYTES, first, rest + strspn(rest, " "));
        } else if (command == 'F') {
            write_frame(first, rest + strspn(rest, " "));
        } else if (command == 'R') {
            read_arena(first, strtoul(rest, NULL, 16));
        } else if (command == 'C' && first <= MODEL_LAYER_COUNT) {
            answer("ok", firmware_cycles((int)first));
#ifdef MODEL_PRELOADS
        } else if (command == 'P') {
            MODEL_PRELOADS = first != 0;
            answer("ok", 0);
#endif
        } else if (command && strchr("HZIS", command)) {
            return command;
        } else {
            answer("bad", 0);
        }
    }
}

static void pause_at(int hook)
{
    if (stepping) {
        answer("at", (unsigned long)hook);
        held_command = serve_until_run();
        stepping = held_command == 'S';
    }
}

void firmware_serve(void)
{
    for (char command = serve_until_run();;) {
        if (command == 'H') {
            sprintf(begin_reply(session, number), "ok %x %s %s %s ", (unsigned)PROTOCOL,
                    MODEL_FINGERPRINT, MODEL_NAME, board_cycle_unit);
            send_again();
        } else if (command == 'Z') {
            model_reset();
            answer("ok", 0);
        } else {
            const bool stepped = stepping = command == 'S';
            const int status = firmware_invoke(pause_at);
            if (stepped && !stepping) {
                command = held_command; /* The host left the run, and wants something else. */
                continue;
            }
            answer("done", (unsigned long)status);
        }
        command = serve_until_run();
    }
}
