/* The simulated machine, as the scenario file describes it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef STANDIN_REAL_HEADER
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#else
#include "abi.h"
#endif

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define NS_PER_MS 1000000ull
#define NS_PER_SECOND 1000000000ull

enum { MAX_GPUS = 16, NO_GPU = MAX_GPUS, MAX_INSTANCES = 7, NO_SLOT = -1, MAX_FUNCTIONS = 128 };

/* Runs of keys that an NVML enum indexes (clocks, limits, ECC and so on) are in that enum's order. */
#define KEYS(X)                                                                                    \
    X(architecture) X(brand) X(minor) X(device_id) X(subsystem_id) X(compute_capability)           \
    X(memory_total) X(memory_reserved) X(memory_used) X(memory_free) X(bar1_total) X(bar1_used)    \
    X(utilization) X(memory_utilization) X(encoder) X(decoder)                                     \
    X(temperature) X(memory_temperature) X(temperature_margin)                                     \
    X(shutdown_temperature) X(slowdown_temperature) X(max_memory_temperature) X(max_temperature)   \
    X(shutdown_margin) X(slowdown_margin) X(max_memory_margin) X(max_margin)                       \
    X(power) X(power_limit) X(min_power_limit) X(max_power_limit) X(energy)                        \
    X(power_smoothing) X(power_smoothing_privilege) X(power_smoothing_ramp_down)                   \
    X(graphics_clock) X(sm_clock) X(memory_clock) X(video_clock)                                   \
    X(max_graphics_clock) X(max_sm_clock) X(max_memory_clock) X(max_video_clock)                   \
    X(pstate) X(fans) X(fan_speed) X(clock_reasons)                                                \
    X(power_violation) X(thermal_violation) X(sync_boost_violation) X(board_limit_violation)       \
    X(low_utilization_violation) X(reliability_violation)                                          \
    X(sw_thermal_violation) X(hw_thermal_violation) X(power_brake_violation)                       \
    X(pcie_generation) X(pcie_width) X(max_pcie_generation) X(max_pcie_width) X(pcie_replays)      \
    X(pcie_tx) X(pcie_rx) X(pcie_counter_bits)                                                     \
    X(nvlinks) X(nvlinks_down) X(nvlink_version) X(nvlink_tx) X(nvlink_rx)                         \
    X(nvlink_replay_errors) X(nvlink_recovery_errors) X(nvlink_crc_flit_errors)                    \
    X(nvlink_crc_data_errors) X(nvlink_ecc_errors)                                                 \
    X(ecc) X(ecc_corrected) X(ecc_uncorrected)                                                     \
    X(ecc_corrected_lifetime) X(ecc_uncorrected_lifetime)                                          \
    X(remapped_correctable) X(remapped_uncorrectable) X(remap_pending) X(remap_failed)             \
    X(retired_single_bit) X(retired_double_bit) X(retired_pending) X(recovery_action)              \
    X(gpm) X(gpm_graphics) X(gpm_sm) X(gpm_occupancy) X(gpm_integer) X(gpm_tensor) X(gpm_dram)     \
    X(gpm_fp64) X(gpm_fp32) X(gpm_fp16)                                                            \
    X(mig) X(gi) X(ci) X(slices) X(compute_slices) X(multiprocessors)                              \
    X(profile_id) X(placement) X(events) X(licensed)

enum key {
#define X(name) KEY_##name,
    KEYS(X)
#undef X
    KEY_COUNT
};

/* A number that may grow with time, or the error that reading it gives. */
struct value {
    uint64_t base, per_second;
    double real; /* the base before rounding, without its unit; may be NaN */
    nvmlReturn_t error;
};

/* A GPU or one of its MIG instances. */
struct device {
    char name[96], uuid[96];
    struct value values[KEY_COUNT];
};

enum process_list { COMPUTE = 1, GRAPHICS = 2, MPS = 4 };

struct process {
    unsigned pid, lists;
    int slot;
    uint64_t memory;
    unsigned sm, memory_utilization, encoder, decoder;
};

struct gpu {
    struct device device;
    unsigned domain, bus, pci_device;
    struct device *instances[MAX_INSTANCES];
    struct process *processes;
    size_t process_count;
};

enum fault_kind { HEALTHY, FAIL, HANG, STUCK, CRASH, PRINT, DELAY };

struct fault {
    enum fault_kind kind;
    uint64_t argument; /* an error code, or nanoseconds */
};

struct xid {
    unsigned gpu, code, count, gi, ci;
};

struct scenario {
    char version[80];
    uint64_t load, privileged, reuse_mig_handles, lock, unsafe_overlap;
    uint64_t latencies_ns[MAX_FUNCTIONS];
    struct value clock;
    struct gpu *gpus[MAX_GPUS];
    struct fault faults[MAX_GPUS + 1][MAX_FUNCTIONS];
    struct xid *xids;
    size_t xid_count;
};

/* scenario.c. Parsing overwrites `text`; on failure it gives NULL and says why in `problem`. */
struct scenario *parse_scenario(char *text, char *problem, size_t size);
void free_scenario(struct scenario *scenario);

/* words.c */
char *next_word(char **rest);
bool parse_number(const char *text, uint64_t *number);
bool parse_milliseconds(const char *text, uint64_t *nanoseconds);
bool parse_range(const char *text, unsigned *first, unsigned *last);
bool parse_error(const char *text, nvmlReturn_t *error);
bool parse_value(const char *text, struct value *value);

/* models.c: the settings of a model, or NULL. */
const char *model_settings(const char *model);

/* latencies.c */
uint64_t realistic_latency_ns(const char *function);

/* Every exported function puts one of these in a linker section, which makes a table of them. */
struct function {
    const char *name;
};
extern struct function __start_functions[], __stop_functions[];
