/* What tests can see of the calls: a table in SCENARIO.calls, shared by every process that loads
 * the library. Nothing is counted unless that file exists. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"

struct row {
    char name[64];
    uint64_t per_gpu[MAX_GPUS + 1];
};

static struct table {
    struct row most_in_flight;
    struct row calls[MAX_FUNCTIONS];
    struct row overlaps;
} *table;
static int descriptor = -1;

void open_counters(const char *scenario_path) {
    if (table) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.calls", scenario_path);
    descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return;
    void *memory = MAP_FAILED;
    if (ftruncate(descriptor, sizeof *table) == 0)
        memory = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) {
        perror(path);
        close_counters();
        return;
    }
    table = memory;
    snprintf(table->most_in_flight.name, sizeof table->most_in_flight.name, "most_in_flight");
    snprintf(table->overlaps.name, sizeof table->overlaps.name, "overlaps");
    for (ptrdiff_t i = 0; i < __stop_functions - __start_functions; i++)
        snprintf(table->calls[i].name, sizeof table->calls[i].name, "%s", __start_functions[i].name);
}

void close_counters(void) {
    if (table) munmap(table, sizeof *table);
    if (descriptor >= 0) close(descriptor);
    table = NULL;
    descriptor = -1;
}

void count_call(const struct function *function, int gpu_number) {
    if (!table) return;
    uint64_t *count = &table->calls[function - __start_functions].per_gpu[gpu_number];
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

void count_overlap(int gpu_number) {
    if (table) __atomic_fetch_add(&table->overlaps.per_gpu[gpu_number], 1, __ATOMIC_RELAXED);
}

void note_in_flight(int gpu_number, uint64_t calls) {
    if (table && calls > table->most_in_flight.per_gpu[gpu_number])
        table->most_in_flight.per_gpu[gpu_number] = calls;
}

/* A lock rather than a flag, because the kernel lets go of it when the holder is killed. */
void mark_held(bool held) {
    if (table) flock(descriptor, held ? LOCK_SH : LOCK_UN);
}
