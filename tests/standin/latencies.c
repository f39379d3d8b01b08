/* How long each function takes with `driver latency=realistic`. README.md names the sources. */
#include <fnmatch.h>

#include "scenario.h"

/* The first pattern that matches counts. */
static const struct {
    const char *pattern;
    double microseconds;
} latencies[] = {
    /* Published. */
    {"nvmlDeviceGetPcieThroughput", 20000},
    {"nvmlDeviceGetGraphicsRunningProcesses*", 4500},
    {"nvmlDeviceGetFanSpeed*", 137},
    {"nvmlDeviceGetMemoryInfo*", 12},
    {"nvmlDeviceGetUtilizationRates", 2.5},

    /* Guesses. */
    {"nvmlInit*", 200000},
    {"nvmlShutdown", 20000},
    {"nvmlDeviceGet*RunningProcesses*", 4500},
    {"nvmlDeviceGetProcess*Utilization*", 2000},
    {"nvmlDeviceGetTotalEnergyConsumption", 2000},
    {"nvmlDeviceGetFieldValues", 1000},
    {"nvmlGpm*SampleGet", 1000},
    {"nvmlDeviceGet*Ecc*", 1000},
    {"nvmlDeviceGetMemoryErrorCounter", 1000},
    {"nvmlDeviceGetRemappedRows", 1000},
    {"nvmlDeviceGetRetiredPages*", 1000},
    {"nvmlDeviceGet*[Rr]epair*", 1000},
    {"nvmlGpm*", 5},
    {"nvmlSystem*", 5},
    {"nvmlEventSet*", 5},
    {"nvmlDeviceGetCount*", 5},
    {"nvmlDeviceGetHandleBy*", 5},
};
enum { OTHERS_US = 100 };

uint64_t realistic_latency_ns(const char *function) {
    for (size_t i = 0; i < COUNT(latencies); i++)
        if (fnmatch(latencies[i].pattern, function, 0) == 0) return latencies[i].microseconds * 1000;
    return OTHERS_US * 1000;
}
