/* Event sets, which deliver the Xids that are added to the scenario after they registered. */
#include <stdlib.h>
#include <string.h>

#include "call.h"

/* Any other call that notices a change wakes a waiter sooner; this is for a caller that only waits. */
enum { WAIT_POLL_MS = 500 };

/* ECC errors, P-state, Xid, clock and MIG changes. Only Xids ever happen here. */
static const unsigned long long SUPPORTED_EVENTS = 0x11f;

struct pending {
    struct xid xid;
    struct pending *next;
};

static struct set {
    bool watches[MAX_GPUS];
    struct pending *first, **end;
    struct set *next;
} *sets;

/* The Xid lines that both scenarios start with have happened already. */
void queue_new_xids(const struct scenario *before, const struct scenario *after) {
    size_t i = 0;
    while (i < before->xid_count && i < after->xid_count &&
           memcmp(&before->xids[i], &after->xids[i], sizeof(struct xid)) == 0)
        i++;
    for (; i < after->xid_count; i++) {
        for (struct set *set = sets; set; set = set->next) {
            if (!set->watches[after->xids[i].gpu] || after->xids[i].count == 0) continue;
            struct pending *pending = malloc(sizeof *pending);
            if (!pending) abort();
            *pending = (struct pending){.xid = after->xids[i]};
            *set->end = pending;
            set->end = &pending->next;
        }
    }
}

static void drop_first(struct set *set) {
    struct pending *first = set->first;
    set->first = first->next;
    if (!set->first) set->end = &set->first;
    free(first);
}

/* The link that points at a set, or at NULL if there is no such set. */
static struct set **find(nvmlEventSet_t handle) {
    struct set **link = &sets;
    while (*link && *link != (struct set *)handle) link = &(*link)->next;
    return link;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) {
    SYSTEM_CALL();
    REQUIRE(out);
    struct set *set = malloc(sizeof *set);
    if (!set) return NVML_ERROR_MEMORY;
    *set = (struct set){.end = &set->first, .next = sets};
    sets = set;
    *out = (nvmlEventSet_t)set;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t handle) {
    BEGIN_CALL();
    inject(&call, NO_GPU);
    struct set **link = find(handle), *set = *link;
    REQUIRE(set);
    *link = set->next;
    while (set->first) drop_first(set);
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t handle, unsigned long long *types) {
    GPU_CALL(handle);
    REQUIRE(types);
    *types = setting(call.device, KEY_events) ? SUPPORTED_EVENTS : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t handle, unsigned long long types, nvmlEventSet_t set_handle) {
    GPU_CALL(handle);
    struct set *set = *find(set_handle);
    REQUIRE(set);
    SUPPORTED_IF(setting(call.device, KEY_events) && !(types & ~SUPPORTED_EVENTS));
    if (types & nvmlEventTypeXidCriticalError) set->watches[call.gpu_number] = true;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t handle, nvmlEventData_t *out, unsigned timeout_ms) {
    SYSTEM_CALL();
    leave_queue(&call);
    uint64_t deadline = monotonic_us() + timeout_ms * 1000ull;
    for (;;) {
        struct set *set = *find(handle);
        REQUIRE(set && out);
        if (set->first) {
            struct xid *xid = &set->first->xid;
            *out = (nvmlEventData_t){
                make_handle(xid->gpu, NO_SLOT), nvmlEventTypeXidCriticalError, xid->code, xid->gi, xid->ci,
            };
            if (--xid->count == 0) drop_first(set);
            return NVML_SUCCESS;
        }
        uint64_t now = monotonic_us();
        if (now >= deadline) return NVML_ERROR_TIMEOUT;
        uint64_t left_ms = (deadline - now + 999) / 1000;
        wait_for_change(left_ms < WAIT_POLL_MS ? left_ms : WAIT_POLL_MS);
        TRY(session_state());
    }
}
