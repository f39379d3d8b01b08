/* A GPU's registration with the NVLink fabric. */
#include <stdio.h>
#include <string.h>

#include "call.h"

static nvmlReturn_t read_cluster(const struct gpu *gpu, unsigned char uuid[NVML_GPU_FABRIC_UUID_LEN]) {
    const struct text *cluster = &gpu->texts[TEXT_fabric_cluster];
    TRY(cluster->error);
    const char *digits = cluster->characters;
    for (int i = 0; i < NVML_GPU_FABRIC_UUID_LEN; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", &uuid[i]);
    }
    return NVML_SUCCESS;
}

static nvmlReturn_t read_fabric(const struct gpu *gpu, nvmlGpuFabricInfo_v3_t *out) {
    const struct device *device = &gpu->device;
    *out = (nvmlGpuFabricInfo_v3_t){.version = nvmlGpuFabricInfo_v3};
    TRY(read_byte(device, KEY_fabric_state, &out->state));
    if (out->state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED) return NVML_SUCCESS;
    /* The status is itself an error code, so an error here is the answer. */
    const struct value *status = &device->values[KEY_fabric_status];
    out->status = status->error ? status->error : (nvmlReturn_t)status->base;
    TRY(read_cluster(gpu, out->clusterUuid));
    TRY(read_uint(device, KEY_fabric_clique, &out->cliqueId));
    TRY(read_uint(device, KEY_fabric_health, &out->healthMask));
    return read_byte(device, KEY_fabric_summary, &out->healthSummary);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t handle, nvmlGpuFabricInfo_t *out) {
    GPU_CALL(handle);
    SINCE_DRIVER(525);
    REQUIRE(out);
    nvmlGpuFabricInfo_v3_t fabric;
    TRY(read_fabric(call.gpu, &fabric));
    *out = (nvmlGpuFabricInfo_t){.status = fabric.status, .cliqueId = fabric.cliqueId, .state = fabric.state};
    memcpy(out->clusterUuid, fabric.clusterUuid, sizeof out->clusterUuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t handle, nvmlGpuFabricInfo_v3_t *out) {
    GPU_CALL(handle);
    SINCE_DRIVER(550);
    REQUIRE(out);
    bool is_v2 = out->version == nvmlGpuFabricInfo_v2;
    KNOWN_VERSION_IF(is_v2 || (out->version == nvmlGpuFabricInfo_v3 && !driver_before(580, 0)));
    nvmlGpuFabricInfo_v3_t fabric;
    TRY(read_fabric(call.gpu, &fabric));
    fabric.version = out->version;
    /* Version 2 is the start of version 3. */
    memcpy(out, &fabric, is_v2 ? sizeof(nvmlGpuFabricInfo_v2_t) : sizeof fabric);
    return NVML_SUCCESS;
}
