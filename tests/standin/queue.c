/* The calls in flight, in their order of arrival: whose turn it is, and which of them overlap. */
#include "call.h"

static struct call *first;

void join_queue(struct call *call) {
    uint64_t on_this_gpu = 1;
    struct call **end = &first;
    for (; *end; end = &(*end)->next) {
        on_this_gpu += (*end)->gpu_number == call->gpu_number;
        call->overlaps |= call->racy && (*end)->racy;
    }
    *end = call;
    if (call->gpu_number != NO_GPU) note_in_flight(call->gpu_number, on_this_gpu);
    if (call->overlaps) count_overlap(call->gpu_number);
}

void wait_for_turn(struct call *call) {
    while (scenario->lock && first != call) wait_until(&call->turn, monotonic_ns() + POLL_MS * NS_PER_MS);
}

void leave_queue(struct call *call) {
    struct call **link = &first;
    while (*link && *link != call) link = &(*link)->next;
    if (!*link) return;
    *link = call->next;
    if (link == &first && first) pthread_cond_signal(&first->turn);
}
