/* A QEMU plugin that plays a program's loads of constants through a flash cache.
 *
 *     -plugin cache-plugin.so,start=A,end=B,bytes=N,mark=C,out=FILE
 *
 * The constants lie in [A, B). The cache holds N bytes and starts empty. Whenever the instruction
 * at C runs, FILE gets a line with the bytes that were fetched since the last such line. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The little of QEMU's interface that this needs, since distributions ship no header for it. */
struct block;
struct instruction;
size_t qemu_plugin_tb_n_insns(const struct block *);
struct instruction *qemu_plugin_tb_get_insn(const struct block *, size_t);
uint64_t qemu_plugin_insn_vaddr(const struct instruction *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_insn_exec_cb(struct instruction *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int, void *);
int qemu_plugin_version = 1;

enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };
enum { LINE_BYTES = 32, WAYS = 8 };

struct way {
    uint32_t line;
    uint64_t used_at; /* 0 while it is empty. */
};

static uint32_t start, end, mark, set_count;
static struct way *ways;
static uint64_t now, fetched;
static FILE *out;

static void on_access(unsigned cpu, uint32_t kind, uint64_t where, void *unused)
{
    const uint32_t address = (uint32_t)where, line = address / LINE_BYTES;
    if (address < start || address >= end) {
        return;
    }
    struct way *const set = ways + line % set_count * WAYS, *oldest = set;
    for (struct way *way = set; way != set + WAYS; way++) {
        if (way->used_at && way->line == line) {
            way->used_at = ++now;
            return;
        }
        oldest = way->used_at < oldest->used_at ? way : oldest;
    }
    *oldest = (struct way){line, ++now};
    fetched += LINE_BYTES;
}

static void on_mark(unsigned cpu, void *unused)
{
    fprintf(out, "%llu\n", (unsigned long long)fetched);
    fflush(out);
    fetched = 0;
}

static void on_translation(uint64_t id, struct block *block)
{
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct instruction *const instruction = qemu_plugin_tb_get_insn(block, i);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, READS_AND_WRITES, NULL);
        if ((uint32_t)qemu_plugin_insn_vaddr(instruction) == mark) {
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_mark, NO_REGISTERS, NULL);
        }
    }
}

static const char *value_of(const char *argument) { return strchr(argument, '=') + 1; }

int qemu_plugin_install(uint64_t id, const void *about, int count, char **arguments)
{
    uint32_t *const numbers[] = {&start, &end, &set_count, &mark};
    if (count != 5) {
        return 1;
    }
    for (int i = 0; i < 4; i++) {
        *numbers[i] = (uint32_t)strtoul(value_of(arguments[i]), NULL, 10);
    }
    set_count /= LINE_BYTES * WAYS;
    ways = calloc(set_count * WAYS, sizeof *ways);
    out = fopen(value_of(arguments[4]), "w");
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return !ways || !out;
}
