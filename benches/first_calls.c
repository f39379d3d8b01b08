// Preloaded by order_code.py, on x86-64. It sets a breakpoint at each offset in $FIRST_CALLS/offsets,
// and appends the offset to $FIRST_CALLS/called when the program first gets there.
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { BREAKPOINT = 0xcc, PAGE = 4096, MAX_OFFSET = 64 << 20 };

static unsigned char *program, original[MAX_OFFSET];
static int called;

static int find_program(struct dl_phdr_info *first, size_t size, void *data) {
    (void)size, (void)data;
    program = (unsigned char *)first->dlpi_addr;
    return 1;
}

static void on_breakpoint(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t address = --((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    uint64_t offset = (unsigned char *)address - program;
    program[offset] = original[offset];
    if (write(called, &offset, sizeof offset) < 0) abort();
}

__attribute__((constructor)) static void set_breakpoints(void) {
    int folder = open(getenv("FIRST_CALLS"), O_DIRECTORY | O_CLOEXEC);
    called = openat(folder, "called", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    FILE *offsets = fdopen(openat(folder, "offsets", O_RDONLY | O_CLOEXEC), "r");
    if (called < 0 || !offsets) abort();
    dl_iterate_phdr(find_program, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO}, NULL);
    for (unsigned long offset; fscanf(offsets, "%lu", &offset) == 1 && offset < MAX_OFFSET;) {
        mprotect(program + offset / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
        original[offset] = program[offset];
        program[offset] = BREAKPOINT;
    }
}
