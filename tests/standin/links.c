/* PCIe and NVLink. */
#include <stdio.h>

#include "call.h"

GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, pcie_generation)
GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, pcie_width)
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, max_pcie_generation)
GETTER(nvmlDeviceGetGpuMaxPcieLinkGeneration, unsigned, max_pcie_generation)
GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, max_pcie_width)
GETTER(nvmlDeviceGetPcieReplayCounter, unsigned, pcie_replays)

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t handle, nvmlPcieUtilCounter_t direction, unsigned *out) {
    GPU_CALL(handle);
    REQUIRE(out && direction <= NVML_PCIE_UTIL_RX_BYTES);
    const struct value *bytes = &call.device->values[KEY_pcie_tx + direction];
    TRY(bytes->error);
    *out = bytes->per_second / 1024;
    return NVML_SUCCESS;
}

nvmlReturn_t check_link(const struct gpu *gpu, unsigned link) {
    REQUIRE(link < (driver_before(610, 0) ? NVML_NVLINK_MAX_LINKS : MAX_LINKS));
    SUPPORTED_IF(link < setting(&gpu->device, KEY_nvlinks));
    return NVML_SUCCESS;
}

nvmlReturn_t read_link(const struct gpu *gpu, enum key key, unsigned link, unsigned long long *out) {
    for (size_t i = gpu->link_value_count; i-- > 0;) {
        const struct link_value *own = &gpu->link_values[i];
        if (own->link == link && own->key == key) return evaluate(&own->value, out);
    }
    return read_value(&gpu->device, key, out);
}

nvmlReturn_t read_link_state(const struct gpu *gpu, unsigned link, unsigned long long *out) {
    TRY(check_link(gpu, link));
    TRY(read_link(gpu, KEY_nvlink_state, link, out));
    if (setting(&gpu->device, KEY_nvlinks_down) >> link & 1) *out = NVML_NVLINK_STATE_INACTIVE;
    return NVML_SUCCESS;
}

bool has_nvlink5(const struct gpu *gpu) {
    return setting(&gpu->device, KEY_nvlink_version) >= NVML_NVLINK_VERSION_5_0;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t handle, unsigned link, nvmlEnableState_t *state) {
    GPU_CALL(handle);
    REQUIRE(state);
    unsigned long long number;
    TRY(read_link_state(call.gpu, link, &number));
    *state = number == NVML_NVLINK_STATE_INACTIVE ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkVersion(nvmlDevice_t handle, unsigned link, unsigned *version) {
    GPU_CALL(handle);
    REQUIRE(version);
    TRY(check_link(call.gpu, link));
    unsigned long long number;
    TRY(read_link(call.gpu, KEY_nvlink_version, link, &number));
    *version = number;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t handle, unsigned link,
                                             nvmlNvLinkErrorCounter_t counter, unsigned long long *count) {
    GPU_CALL(handle);
    REQUIRE(counter <= NVML_NVLINK_ERROR_DL_ECC_DATA);
    TRY(check_link(call.gpu, link));
    SUPPORTED_IF(!has_nvlink5(call.gpu));
    return read_link(call.gpu, KEY_nvlink_replay_errors + counter, link, count);
}

/* Every link ends in one of four switches. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t handle, unsigned link, nvmlPciInfo_t *pci) {
    GPU_CALL(handle);
    REQUIRE(pci);
    TRY(check_link(call.gpu, link));
    *pci = (nvmlPciInfo_t){.bus = 0x05 + link % 4, .pciDeviceId = 0x22A310DE};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", pci->bus);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t handle, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    GPU_CALL(handle);
    REQUIRE(type);
    TRY(check_link(call.gpu, link));
    *type = NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return NVML_SUCCESS;
}

/* Deprecated in favour of the throughput fields. */
nvmlReturn_t nvmlDeviceGetNvLinkUtilizationCounter(nvmlDevice_t handle, unsigned link, unsigned counter,
                                                   unsigned long long *rx, unsigned long long *tx) {
    GPU_CALL(handle);
    REQUIRE(link < NVML_NVLINK_MAX_LINKS && counter <= 1 && rx && tx);
    return NVML_ERROR_NOT_SUPPORTED;
}
