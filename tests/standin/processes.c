/* The three process lists, and utilisation per process. */
#include "call.h"

/* The instance that a process runs on, or NULL. */
static const struct device *instance_of(const struct gpu *gpu, const struct process *process) {
    bool partitioned = process->slot != NO_SLOT && setting(&gpu->device, KEY_mig);
    return partitioned ? gpu->instances[process->slot] : NULL;
}

static nvmlReturn_t list_processes(const struct call *call, enum process_list list, unsigned *count,
                                   nvmlProcessInfo_t *out) {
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
        if (found < capacity)
            out[found] = (nvmlProcessInfo_t){
                .pid = process->pid,
                .usedGpuMemory = process->memory,
                .gpuInstanceId = instance ? setting(instance, KEY_gi) : UINT_MAX,
                .computeInstanceId = instance ? setting(instance, KEY_ci) : UINT_MAX,
            };
        found++;
    }
    *count = found;
    return found > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* Versions 2 and 3 have the same structure. */
#define PROCESS_LIST(name, list, since)                                                            \
    nvmlReturn_t name(nvmlDevice_t handle, unsigned *count, nvmlProcessInfo_t *out) {              \
        GPU_OR_INSTANCE_CALL(handle);                                                              \
        SINCE_DRIVER(since);                                                                       \
        return list_processes(&call, list, count, out);                                            \
    }
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE, 0)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS, 0)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, MPS, 0)
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE, 510)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS, 510)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS, 510)

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t handle, nvmlProcessUtilizationSample_t *out,
                                             unsigned *count, unsigned long long last_seen) {
    GPU_CALL(handle);
    REQUIRE(count);
    SUPPORTED_IF(!setting(call.device, KEY_mig));
    uint64_t now = wall_clock_us();
    unsigned capacity = out ? *count : 0, found = 0;
    for (size_t i = 0; now > last_seen && i < call.gpu->process_count; i++) {
        const struct process *p = &call.gpu->processes[i];
        if (!p->lists || !(p->sm | p->memory_utilization | p->encoder | p->decoder)) continue;
        if (found < capacity)
            out[found] = (nvmlProcessUtilizationSample_t){
                p->pid, now, p->sm, p->memory_utilization, p->encoder, p->decoder,
            };
        found++;
    }
    *count = found;
    if (found == 0) return NVML_ERROR_NOT_FOUND;
    return found > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
