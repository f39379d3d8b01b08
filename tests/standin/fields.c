/* nvmlDeviceGetFieldValues. */
#include "call.h"

/* Readers that also need the field's scope, which is a link's number for the NVLink fields. */
typedef nvmlReturn_t reader(const struct gpu *gpu, enum key key, unsigned scope, unsigned long long *out);
#define READER(name)                                                                               \
    static nvmlReturn_t name(const struct gpu *gpu, __attribute__((unused)) enum key key,          \
                             __attribute__((unused)) unsigned scope, unsigned long long *out)

READER(plain) { return read_value(&gpu->device, key, out); }
READER(ecc) { return read_ecc(gpu, key, out); }
READER(remap) { return read_remap(gpu, key, out); }

/* Scope 0 is the GPU; the module and its memory have no sensor here. */
READER(power) {
    SUPPORTED_IF(scope == 0);
    return read_value(&gpu->device, key, out);
}

READER(pcie_bytes) {
    TRY(read_value(&gpu->device, key, out));
    uint64_t bits = setting(&gpu->device, KEY_pcie_counter_bits);
    if (bits > 0 && bits < 64) *out &= (1ull << bits) - 1;
    return NVML_SUCCESS;
}

READER(one_link) {
    TRY(check_link(gpu, scope));
    return read_value(&gpu->device, key, out);
}

READER(link_state) {
    TRY(check_link(gpu, scope));
    *out = link_is_up(gpu, scope);
    return NVML_SUCCESS;
}

READER(before_nvlink5) {
    SUPPORTED_IF(!has_nvlink5(gpu));
    return one_link(gpu, key, scope, out);
}

READER(from_nvlink5) {
    SUPPORTED_IF(has_nvlink5(gpu));
    return one_link(gpu, key, scope, out);
}

READER(all_links) {
    TRY(before_nvlink5(gpu, key, 0, out));
    *out *= setting(&gpu->device, KEY_nvlinks);
    return NVML_SUCCESS;
}

READER(link_kibibytes) {
    TRY((scope == UINT_MAX ? all_links : before_nvlink5)(gpu, key, scope, out));
    *out /= 1024;
    return NVML_SUCCESS;
}

#define U32 NVML_VALUE_TYPE_UNSIGNED_INT
#define U64 NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
#define I32 NVML_VALUE_TYPE_SIGNED_INT
#define FIELD(id, type, read, key) {NVML_FI_DEV_##id, type, KEY_##key, read}

static const struct field {
    unsigned id;
    nvmlValueType_t type;
    enum key key;
    reader *read;
} fields[] = {
    FIELD(ECC_CURRENT, U32, plain, ecc),
    FIELD(ECC_PENDING, U32, plain, ecc),
    FIELD(ECC_SBE_VOL_TOTAL, U64, ecc, ecc_corrected),
    FIELD(ECC_DBE_VOL_TOTAL, U64, ecc, ecc_uncorrected),
    FIELD(ECC_SBE_AGG_TOTAL, U64, ecc, ecc_corrected_lifetime),
    FIELD(ECC_DBE_AGG_TOTAL, U64, ecc, ecc_uncorrected_lifetime),
    FIELD(ECC_SBE_VOL_DEV, U64, ecc, ecc_corrected),
    FIELD(ECC_DBE_VOL_DEV, U64, ecc, ecc_uncorrected),
    FIELD(ECC_SBE_AGG_DEV, U64, ecc, ecc_corrected_lifetime),
    FIELD(ECC_DBE_AGG_DEV, U64, ecc, ecc_uncorrected_lifetime),
    FIELD(RETIRED_SBE, U32, plain, retired_single_bit),
    FIELD(RETIRED_DBE, U32, plain, retired_double_bit),
    FIELD(RETIRED_PENDING, U32, plain, retired_pending),
    FIELD(REMAPPED_COR, U32, remap, remapped_correctable),
    FIELD(REMAPPED_UNC, U32, remap, remapped_uncorrectable),
    FIELD(REMAPPED_PENDING, U32, remap, remap_pending),
    FIELD(REMAPPED_FAILURE, U32, remap, remap_failed),
    FIELD(GET_GPU_RECOVERY_ACTION, U32, plain, recovery_action),

    FIELD(PERF_POLICY_POWER, U64, plain, power_violation),
    FIELD(PERF_POLICY_THERMAL, U64, plain, thermal_violation),
    FIELD(PERF_POLICY_SYNC_BOOST, U64, plain, sync_boost_violation),
    FIELD(PERF_POLICY_BOARD_LIMIT, U64, plain, board_limit_violation),
    FIELD(PERF_POLICY_LOW_UTILIZATION, U64, plain, low_utilization_violation),
    FIELD(PERF_POLICY_RELIABILITY, U64, plain, reliability_violation),
    FIELD(CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN, U64, plain, sw_thermal_violation),
    FIELD(CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN, U64, plain, hw_thermal_violation),
    FIELD(CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN, U64, plain, power_brake_violation),

    FIELD(MEMORY_TEMP, U32, plain, memory_temperature),
    FIELD(TEMPERATURE_SHUTDOWN_TLIMIT, I32, plain, shutdown_margin),
    FIELD(TEMPERATURE_SLOWDOWN_TLIMIT, I32, plain, slowdown_margin),
    FIELD(TEMPERATURE_MEM_MAX_TLIMIT, I32, plain, max_memory_margin),
    FIELD(TEMPERATURE_GPU_MAX_TLIMIT, I32, plain, max_margin),
    FIELD(TOTAL_ENERGY_CONSUMPTION, U64, plain, energy),
    FIELD(POWER_AVERAGE, U32, power, power),
    FIELD(POWER_INSTANT, U32, power, power),
    FIELD(POWER_MIN_LIMIT, U32, power, min_power_limit),
    FIELD(POWER_MAX_LIMIT, U32, power, max_power_limit),
    FIELD(POWER_DEFAULT_LIMIT, U32, power, power_limit),
    FIELD(POWER_CURRENT_LIMIT, U32, power, power_limit),
    {NVML_FI_PWR_SMOOTHING_ENABLED, U32, KEY_power_smoothing, plain},
    {NVML_FI_PWR_SMOOTHING_PRIV_LVL, U32, KEY_power_smoothing_privilege, plain},
    {NVML_FI_PWR_SMOOTHING_IMM_RAMP_DOWN_ENABLED, U32, KEY_power_smoothing_ramp_down, plain},

    FIELD(PCIE_REPLAY_COUNTER, U32, plain, pcie_replays),
    FIELD(PCIE_COUNT_TX_BYTES, U64, pcie_bytes, pcie_tx),
    FIELD(PCIE_COUNT_RX_BYTES, U64, pcie_bytes, pcie_rx),

    FIELD(NVLINK_LINK_COUNT, U32, plain, nvlinks),
    FIELD(NVLINK_GET_STATE, U32, link_state, nvlinks_down),
    FIELD(NVLINK_GET_VERSION, U32, one_link, nvlink_version),
    FIELD(NVLINK_THROUGHPUT_DATA_TX, U64, link_kibibytes, nvlink_tx),
    FIELD(NVLINK_THROUGHPUT_DATA_RX, U64, link_kibibytes, nvlink_rx),
    FIELD(NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, U64, all_links, nvlink_crc_flit_errors),
    FIELD(NVLINK_CRC_DATA_ERROR_COUNT_TOTAL, U64, all_links, nvlink_crc_data_errors),
    FIELD(NVLINK_REPLAY_ERROR_COUNT_TOTAL, U64, all_links, nvlink_replay_errors),
    FIELD(NVLINK_RECOVERY_ERROR_COUNT_TOTAL, U64, all_links, nvlink_recovery_errors),
    FIELD(NVLINK_ECC_DATA_ERROR_COUNT_TOTAL, U64, all_links, nvlink_ecc_errors),
    FIELD(NVLINK_ERROR_DL_REPLAY, U64, before_nvlink5, nvlink_replay_errors),
    FIELD(NVLINK_ERROR_DL_RECOVERY, U64, before_nvlink5, nvlink_recovery_errors),
    FIELD(NVLINK_ERROR_DL_CRC, U64, before_nvlink5, nvlink_crc_flit_errors),
    FIELD(NVLINK_COUNT_XMIT_BYTES, U64, from_nvlink5, nvlink_tx),
    FIELD(NVLINK_COUNT_RCV_BYTES, U64, from_nvlink5, nvlink_rx),
    FIELD(NVLINK_COUNT_RCV_ERRORS, U64, from_nvlink5, nvlink_crc_flit_errors),
    FIELD(NVLINK_COUNT_LINK_RECOVERY_EVENTS, U64, from_nvlink5, nvlink_recovery_errors),
};

/* What a field of the scenario's driver is numbered from 580.82 on, or 0 if that driver lacks it.
 * 570 added 251 to 268. 575 put five fields before those, and 580.82 moved the five to the end. */
static unsigned current_id(unsigned id) {
    if (id < 251 || id > 273 || !driver_before(580, 82)) return id;
    if (driver_before(570, 0)) return 0;
    if (driver_before(575, 0)) return id <= 268 ? id : 0;
    return id <= 255 ? id + 18 : id - 5;
}

static nvmlReturn_t read_field(const struct gpu *gpu, nvmlFieldValue_t *out) {
    unsigned id = current_id(out->fieldId);
    for (const struct field *field = fields; field < fields + COUNT(fields); field++) {
        if (field->id != id) continue;
        unsigned long long number;
        TRY(field->read(gpu, field->key, out->scopeId, &number));
        out->valueType = field->type;
        /* The rest of the union is undefined, so a reader that ignores the type gets nonsense. */
        out->value.ullVal = field->type == U64 ? number : 0xA5A5A5A5A5A5A5A5;
        if (field->type != U64) out->value.uiVal = number;
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t handle, int count, nvmlFieldValue_t *values) {
    RACY_GPU_CALL(handle);
    REQUIRE(values && count > 0);
    long long now = wall_clock_us();
    for (nvmlFieldValue_t *value = values; value < values + count; value++) {
        value->timestamp = now;
        value->latencyUsec = 0;
        value->nvmlReturn = read_field(call.gpu, value);
    }
    return NVML_SUCCESS;
}
