/* The three process lists, and utilisation per process. */
#include "call.h"

/* What version 3 of the lists writes from 535.43 until 535.98. */
struct wide_entry {
    nvmlProcessInfo_t process;
    unsigned long long protected_memory;
};

/* The instance that a process runs on, or NULL. */
static const struct device *instance_of(const struct gpu *gpu, const struct process *process) {
    bool partitioned = process->slot != NO_SLOT && setting(&gpu->device, KEY_mig);
    return partitioned ? gpu->instances[process->slot] : NULL;
}

static nvmlReturn_t list_processes(const struct call *call, enum process_list list, int version,
                                   unsigned *count, nvmlProcessInfo_t *out) {
    bool early_535 = !driver_before(535, 43) && driver_before(535, 104);
    /* 535.98 withdrew version 3, and 535.104 brought it back with the entries of version 2. */
    if (version == 3) EXPORTED_IF(early_535 ? driver_before(535, 98) : !driver_before(510, 0));
    bool wide = version == 3 && early_535;
    const struct gpu *gpu = call->gpu;
    REQUIRE(count && (out || *count == 0));
    if (call->slot == NO_SLOT && setting(call->device, KEY_mig) && !scenario->privileged)
        return NVML_ERROR_NO_PERMISSION;
    unsigned capacity = *count, found = 0;
    for (size_t i = 0; i < gpu->process_count; i++) {
        const struct process *process = &gpu->processes[i];
        if (!(process->lists & list) || (call->slot != NO_SLOT && call->slot != process->slot)) continue;
        const struct device *instance = instance_of(gpu, process);
        if (process->slot != NO_SLOT && !instance) continue;
        nvmlProcessInfo_t entry = {
            .pid = process->pid,
            .usedGpuMemory = process->memory,
            .gpuInstanceId = instance ? setting(instance, KEY_gi) : UINT_MAX,
            .computeInstanceId = instance ? setting(instance, KEY_ci) : UINT_MAX,
        };
        if (found < capacity) {
            if (wide) ((struct wide_entry *)out)[found] = (struct wide_entry){entry, 0};
            else out[found] = entry;
        }
        found++;
    }
    *count = found;
    return found > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define PROCESS_LIST(name, list, version)                                                          \
    nvmlReturn_t name(nvmlDevice_t handle, unsigned *count, nvmlProcessInfo_t *out) {              \
        GPU_OR_INSTANCE_CALL(handle);                                                              \
        return list_processes(&call, list, version, count, out);                                   \
    }
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE, 2)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS, 2)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, MPS, 2)
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE, 3)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS, 3)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS, 3)

/* Fills whichever of the two arrays is given. */
static nvmlReturn_t list_utilization(const struct gpu *gpu, unsigned long long last_seen, unsigned *count,
                                     nvmlProcessUtilizationSample_t *old, nvmlProcessUtilizationInfo_v1_t *new) {
    SUPPORTED_IF(!setting(&gpu->device, KEY_mig));
    uint64_t now = wall_clock_us();
    unsigned capacity = old || new ? *count : 0, found = 0;
    for (size_t i = 0; now > last_seen && i < gpu->process_count; i++) {
        const struct process *p = &gpu->processes[i];
        if (!p->lists || !(p->sm | p->memory_utilization | p->encoder | p->decoder)) continue;
        if (old && found < capacity)
            old[found] = (nvmlProcessUtilizationSample_t){
                p->pid, now, p->sm, p->memory_utilization, p->encoder, p->decoder,
            };
        if (new && found < capacity)
            new[found] = (nvmlProcessUtilizationInfo_v1_t){
                now, p->pid, p->sm, p->memory_utilization, p->encoder, p->decoder, 0, 0,
            };
        found++;
    }
    *count = found;
    if (found == 0) return NVML_ERROR_NOT_FOUND;
    return found > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t handle, nvmlProcessUtilizationSample_t *out,
                                             unsigned *count, unsigned long long last_seen) {
    GPU_CALL(handle);
    REQUIRE(count);
    TRY(call.device->values[KEY_old_process_utilization].error);
    SUPPORTED_IF(setting(call.device, KEY_old_process_utilization));
    return list_utilization(call.gpu, last_seen, count, out, NULL);
}

nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t handle, nvmlProcessesUtilizationInfo_v1_t *out) {
    GPU_CALL(handle);
    SINCE_DRIVER(550);
    REQUIRE(out);
    KNOWN_VERSION_IF(out->version == nvmlProcessesUtilizationInfo_v1);
    return list_utilization(call.gpu, out->lastSeenTimeStamp, &out->processSamplesCount, NULL, out->procUtilArray);
}
